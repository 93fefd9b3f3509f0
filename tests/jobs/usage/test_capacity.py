import random
from collections import Counter
from datetime import date, timedelta

import pytest
from django.utils import timezone

from devices import drains
from devices.inventory import record_cards
from devices.models import Node
from devices.plugins.base import Card, Reading
from jobs.engines.fit import GPU
from jobs.models import CapacityDay
from jobs.usage.ledger import rollups
from jobs.usage.ledger.imported import HistoryRow, add_history
from jobs.usage.ledger.outside import record_applications
from jobs.usage.ledger.periodic import rebuild, store_capacity
from jobs.usage.reports.capacity import capacity_report
from jobs.usage.reports.scope import Scope
from tests.jobs.usage.conftest import GONE, START
from tests.jobs.usage.test_outside import application

PARTS = ("allocated", "outside", "free", "unavailable", "unobserved")
MAY = (date(2026, 5, 1), date(2026, 5, 31))


def minutes(first=MAY[0], last=MAY[1], **only):
    """The parts, having checked that they add up on each day, on each cluster and in all."""
    report = capacity_report(Scope(first, last, only=only))
    for each in (*report.rows, *report.days.values(), report.total):
        held = each.allocated
        parts = [held.held, *(getattr(each, part) for part in PARTS[1:])]
        assert sum(parts) == pytest.approx(each.capacity, abs=1e-6)
        assert held.busy + held.idle + held.unmeasured == pytest.approx(held.held, abs=1e-6)
        assert min(parts) >= 0
    return Counter({name: round(hours * 60, 3) for name, hours in zip(PARTS, parts, strict=True)})


@pytest.mark.parametrize("seed", range(4))
def test_every_minute_of_every_card_is_in_exactly_one_part(yard, owner, seed):
    """The test keeps its own count of what it has done to each card, over three days."""
    chance, cards = random.Random(seed), list(yard.node.devices.all())
    jobs, drained, expected = {}, set(), {}

    def count(length, *, is_watched):
        for minute in range(length):
            day = timezone.localdate(timezone.now() + timedelta(minutes=minute))
            for n, use in yard.cards.items():
                is_out = use == GONE or n in drained
                part = "outside" if isinstance(use, list) else "unavailable" if is_out else "free"
                part = "allocated" if n in jobs else part if is_watched else "unobserved"
                expected.setdefault(day, Counter())[part] += 1

    for _ in range(45):
        n, act = chance.randrange(4), chance.choice(["job", "job", "read", "drain", "outage"])
        is_outside = isinstance(yard.cards[n], list)
        if act == "job" and n in jobs:
            yard.end(jobs.pop(n))
        elif act == "job" and not is_outside:
            jobs[n] = yard.hold(owner, n)
        elif act == "read" and not is_outside:
            yard.cards[n] = chance.choice([0, 90, None, GONE, *[["ada"]] * 2 * (n not in jobs)])
        elif act == "drain":
            (drains.restore if n in drained else drains.drain)(cards[n], reason="Fan", by="admin")
            drained ^= {n}
        elif act == "outage":
            count(length := chance.randrange(6, 700), is_watched=False)
            yard.skip(length)
            yard.cards |= {n: 0 for n, use in yard.cards.items() if isinstance(use, list)}
        yard.poll()
        count(1, is_watched=True)
        yard.run(1)
    add_history([HistoryRow("elsewhere", "owner", 8, START, timezone.now(), cluster="lab")])

    for step in (lambda: None, store_capacity, rebuild):
        step()
        assert {day: +minutes(day, day) for day in expected} == expected
        assert +minutes() == sum(expected.values(), Counter())
    assert CapacityDay.objects.exists()
    assert list(rollups.differences()) == []


def test_an_application_that_is_heard_of_late_takes_its_hours_from_a_stored_day(yard):
    yard.run(30)
    yard.skip(2 * 24 * 60)
    yard.poll()
    store_capacity()
    day = START.date()
    before = minutes(day, day)

    ended = application(2 * 3600, ended=START + timedelta(hours=1))
    record_applications(yard.cluster, [ended], timezone.now())

    after = minutes(day, day)
    after.subtract(before)
    assert after == Counter(allocated=120, free=-60, unobserved=-60)


def test_hours_from_before_the_inventory_knew_a_card_count_as_capacity(yard):
    ended = application(6 * 3600, ended=START + timedelta(hours=1))
    yard.skip(60)
    record_applications(yard.cluster, [ended], timezone.now())
    assert +minutes() == {"allocated": 360}


def test_a_node_that_only_counts_its_gpus_is_capacity_until_it_is_gone(yard):
    Node.objects.create(cluster=yard.cluster, name="counted", total={GPU: 8})
    for state in ("running", "unhealthy", "gone"):
        Node.objects.filter(name="counted").update(state=state)
        yard.poll()
        yard.run(2)
    assert +minutes(cluster=["lab"]) == {"free": 4 * 6 + 16, "unavailable": 16}
    assert +minutes(cluster=["other"]) == {}


def test_a_sliced_card_is_one_card_of_which_a_job_holds_a_share(yard, owner):
    card = Card("GPU-big", "A100", index=9, sliced=True, reading=Reading(0))
    part = Card("MIG-0", "A100 MIG 3g", index=8, parent=card.uuid, share=3 / 7, reading=Reading(0))
    record_cards(yard.node, "sliced", [card, part])
    yard.poll()
    yard.hold(owner, 8)
    yard.run(1)
    assert +minutes() == {"allocated": round(3 / 7, 3), "free": round(4 + 4 / 7, 3)}
    assert capacity_report(Scope(*MAY)).total.allocated.idle == 0


def test_a_silent_driver_leaves_its_cards_unobserved_from_their_last_reading(yard):
    yard.run(3)
    yard.run(10, cards_answer=False)
    assert +minutes() == {"free": 12, "unobserved": 40}
