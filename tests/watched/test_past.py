"""Filling in a watched cluster's past from a real Prometheus."""

import math
from collections import Counter
from datetime import timedelta

import pytest
import time_machine
from django.utils import timezone

from devices import history
from devices.models import Cluster, Device
from jobs.clusters.asking import ask_all
from jobs.clusters.saving import save_cluster
from jobs.engines.sources import prometheus as source
from jobs.lifecycle.retiring import remove_cluster
from jobs.models import Allocation, Availability, CapacityDay, HistoryCursor, Team
from jobs.usage.ledger import periodic, rollups
from jobs.usage.ledger.groups import map_group
from jobs.usage.ledger.history_windows import progress_of
from jobs.usage.ledger.metering import meter
from jobs.usage.reports.capacity import capacity_report
from jobs.usage.reports.report import tally
from jobs.usage.reports.scope import Scope
from tests.exporters import PASSWORD, USER, dcgm, prometheus, uuid_of

HOUR = 3600
# Prometheus keeps to the real clock, and a test's must stand on a full hour.
NOW = timezone.now().replace(minute=0, second=0, microsecond=0)
TARGET = {"job": "dcgm", "instance": "10.0.0.1:9400", "pod": "agent-x", "namespace": "operator"}


def scraped(hours_ago):
    """For two days. It was down for two hours, and one node has since been given back."""

    def card(host, index, pod="", **figures):
        work = dict(zip(("exported_namespace", "exported_pod"), pod.split("/"), strict=False))
        return dcgm(host, index, **figures, **TARGET, **(work if pod else {}))

    if 12 >= hours_ago > 10:
        return []
    # It trains for 20 hours, with a short pause in each, and is then left idle for 6.
    is_training = hours_ago > 20 and round(hours_ago * 12) % 12 != 6
    first = card("a", 0, "vision/train" * (40 >= hours_ago > 14), use=80 * is_training)
    series = [("up", TARGET, 1), *(first if hours_ago <= 40 else card("a", 0))]
    series += card(
        "a", 1, "web/serve" * (hours_ago <= 2), also={"XID_ERRORS": 79 * (hours_ago > 45)}
    )
    if 30 >= hours_ago > 26:
        series += [*card("gone", 0, "vision/one", use=50), *card("gone", 0, "web/two", use=50)]
    return series


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    now, before = (
        int(NOW.timestamp()),
        [*range(48 * HOUR, 4 * HOUR, -300), *range(4 * HOUR, -1, -60)],
    )
    past = [(now - ago, scraped(ago / HOUR)) for ago in before]
    with prometheus(tmp_path_factory.mktemp("prometheus"), past=past) as url:
        yield url


@pytest.fixture
def connect(url, db, monkeypatch):
    ask = source.Prometheus._series
    monkeypatch.setattr(  # Only its idea of the present is changed.
        source.Prometheus,
        "_series",
        lambda self, *what, **when: ask(self, *what, **(when or {"time": NOW.timestamp()})),
    )

    def connect(name="k8s", **settings):
        settings = {"prometheus": url, "history_since": str(NOW.date() - timedelta(3)), **settings}
        settings |= {"prometheus_user": USER, "prometheus_password": PASSWORD}
        cluster = save_cluster(Cluster(name=name, engine="watched"), settings, by="admin")
        ask_all(cluster)
        return cluster

    with time_machine.travel(NOW, tick=False) as connect.clock:
        yield connect


def fill(cluster):
    meter(cluster, math.inf, at_once=True)


def days():
    return Scope(timezone.localdate() - timedelta(4), timezone.localdate())


def usage(by="user"):
    found = tally(days(), by).items()
    return {key: [round(n, 4) for n in (h.held, h.busy, h.idle)] for (key,), h in found}


def capacity():
    total = capacity_report(days()).total
    parts = {name: getattr(total, name) for name in ("free", "unavailable", "unobserved")}
    parts["allocated"] = total.allocated.held
    assert sum(parts.values()) == pytest.approx(total.capacity)
    return +Counter({name: round(hours, 4) for name, hours in parts.items()})


USAGE = {"vision": [28, 22, 6], "web": [4, 2, 2]}
CAPACITY = Counter(allocated=32, unavailable=3, unobserved=4, free=61)


def test_usage_capacity_and_cards_history_are_filled_in_and_then_watched(connect):
    cluster = connect()
    map_group(cluster, "vision", Team.objects.create(name="eyes"), by="admin")
    periodic.update_ledger()
    periodic.store_capacity()
    assert CapacityDay.objects.exists()

    fill(cluster)

    assert progress_of(cluster).is_done
    assert (usage(), capacity()) == (USAGE, CAPACITY)
    assert set(Allocation.objects.values_list("estimated", "job_name", "team_name")) == {
        (True, "train", "eyes"),
        (True, "one", "eyes"),
        (True, "two", ""),
        (True, "serve", ""),
    }
    assert Availability.objects.count() <= 10
    card = Device.objects.get(uuid=uuid_of("a", 0))
    use = history.series(card, history.TIERS["7d"], NOW).means["utilization"]
    assert [each and round(each) for each in use] == [0] * 8 + [73] * 20 + [0] * 8 + [None] * 2 + [
        0
    ] * 11
    assert None not in history.series(card, history.TIERS["3h"], NOW).means["utilization"]

    connect.clock.shift(36)
    ask_all(cluster)
    periodic.update_ledger()
    assert usage()["web"] == [4.01, 2, 2.01]
    assert not list(rollups.differences())


def test_it_resumes_in_windows_that_fit_and_never_fills_a_time_twice(connect, monkeypatch):
    cluster = connect()
    with monkeypatch.context() as patch:
        patch.setattr(source, "MOST_MIB", 0)
        meter(cluster)
        assert "sent more than 0 MiB" in progress_of(cluster).problem
    HistoryCursor.objects.all().delete()
    meter(cluster, 0)
    assert usage() == {"web": [1, 0, 1]}
    assert 0 < progress_of(cluster).percent < 5
    # After the last three hours, the next window begins with a pause in the training.
    HistoryCursor.objects.update(window=timedelta(hours=17.5), widest=timedelta(hours=17.5))
    fill(cluster)
    assert (usage(), capacity()) == (USAGE, CAPACITY)

    save_cluster(cluster, {"prometheus_labels": 'job="dcgm"'}, by="admin")
    assert not HistoryCursor.objects.exists()
    fill(cluster)
    remove_cluster(cluster, by="admin")
    fill(connect("renamed"))
    assert (usage(), capacity()) == (USAGE, CAPACITY)


def test_cards_that_another_cluster_counts_are_left_to_it(connect):
    connect("first", prometheus_labels='gpu="1"')
    fill(connect("second"))
    assert usage() == USAGE | {"web": [2, 2, 0]}
