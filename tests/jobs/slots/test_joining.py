"""What sources read, on the cards of a cluster that has a scheduler."""

from datetime import timedelta

import pytest
from django.db.models import F
from django.utils import timezone

from devices.health import ALERTS
from devices.models import Change, Device, Node
from devices.plugins.base import Card, Fault, Reading
from jobs.board import board
from jobs.clusters import joining_readings
from jobs.clusters.joining_readings import check_joining, join_readings
from jobs.clusters.polling import record_readings
from jobs.engines.inventory import NodeReading
from jobs.engines.slurm.polling.settings import detects_cards
from jobs.engines.sources.base import Holder, HostReading
from tests.clusters import yarn_cluster
from tests.jobs.slots.conftest import card, uuids

ECC = Fault("ecc", "It has uncorrectable errors.", unfit=True)
# The driver's order is not that of the device files.
CARDS = [card(letter, 10 + n, index=n, minor=(n + 1) % 4) for n, letter in enumerate("ABCD")]


def join(lab, cards=CARDS, host="n1", **more):
    join_readings(lab.cluster, [HostReading(host, cards, **more)])
    return use(lab)


def use(lab):
    return [device.utilization for device in lab.devices()]


def alerts():
    return list(Change.objects.filter(kind__in=ALERTS).values_list("kind", "device__uuid"))


def advice(lab, *hosts):
    return " ".join(finding.text for finding in check_joining(lab.cluster, hosts))


@pytest.fixture
def with_files(lab):
    lab.minors = {("n1", n): n for n in range(4)}
    lab.poll()
    return lab


@pytest.mark.parametrize("host", ["n1", "N1.lab.example", "n1:9400"])
def test_cards_join_their_slots_by_device_file(with_files, host):
    lab, rows = with_files, [device.pk for device in with_files.devices()]
    lab.give("7", 0)

    assert join(lab, host=host) == [13, 10, 11, 12]
    lab.poll()

    assert (lab.proven(), use(lab)) == ("DABC", [13, 10, 11, 12])
    assert [device.pk for device in lab.devices()] == rows
    assert (lab.devices()[0].application, lab.devices()[0].model) == ("7", "NVIDIA A100")
    assert "measured on n1." in advice(lab) and "No source reads n2." in advice(lab)


def test_a_source_that_does_not_tell_the_files_is_told_to(with_files):
    join(with_files, cards := [card(letter) for letter in "ABCD"])

    assert with_files.proven() == "abcd"
    assert "MINOR_NUMBER" in advice(with_files, HostReading("n1", cards))


def test_or_by_their_order_where_the_scheduler_follows_it(lab):
    lab.follows_bus = True
    lab.poll()

    assert (join(lab), lab.proven()) == ([10, 11, 12, 13], "ABCD")


@pytest.mark.parametrize(
    ("conf", "follows"),
    [
        ("autodetect=NVML\nNodeName=n1 Name=gpu File=/dev/nvidia0", True),
        ("AutoDetect=nvml\nNodeName=n1 AutoDetect=off", False),
        ("NodeName=n1 AutoDetect=nvml", False),
        ("AutoDetect=nvidia", False),
    ],
)
def test_slurm_follows_that_order_where_every_node_asks_nvml(conf, follows):
    assert detects_cards(conf) == follows


def test_cards_in_no_known_order_are_measured_only_while_one_holder_has_them_all(lab):
    lab.give("7", 0, 1, 2, 3)
    assert (join(lab), lab.proven()) == ([10, 11, 12, 13], "abcd")

    lab.give("8", 0)

    assert use(lab) == [None] * 4
    assert join(lab, [card("A", faults=(ECC,)), *CARDS[1:]]) == [None] * 4
    assert alerts() == [("unhealthy", "GPU-A")]
    assert "On n1, it is not proven" in advice(lab) and "AutoDetect" in advice(lab)
    assert join(lab, holders={"GPU-C": [Holder("8", "8")]}) == [12, 11, 10, 13]
    assert lab.proven() == "Cbad"


def test_nothing_is_joined_where_a_card_more_or_a_name_leaves_doubt(with_files):
    lab = with_files
    lab.types |= {"n3.east": ["a100"] * 4, "n3.west": ["a100"] * 4}
    lab.poll()

    join(lab, [*CARDS, card("E", index=4, minor=4)], "n2")
    for host in ("n3", "n3.south", "10.0.0.1"):
        join(lab, host=host)

    assert not Device.objects.filter(uuid__in=uuids("ABCDE"))
    assert "Sources tell of 10.0.0.1" in advice(lab, HostReading("10.0.0.1", CARDS))


def test_known_cards_join_by_uuid_and_a_namesakes_do_not(with_files):
    lab = with_files
    join(lab)

    assert join(lab, [card(c, 50, minor=n) for n, c in enumerate("WXYZ")], "n1.other")[0] == 13
    assert join(lab, [card(letter, 70) for letter in "ABCD"], "10.0.0.1") == [70] * 4


def test_a_card_that_a_source_loses_is_missing_until_it_lists_it_again(with_files):
    lab = with_files
    join(lab)
    join(lab, CARDS[1:], failed_tools={"GPU-A": "Its vendor's tool hangs."})
    assert alerts() == []

    for _ in range(2):
        join(lab, CARDS[1:])
        lab.poll()

    assert (alerts(), lab.shown().free) == ([("missing", "GPU-A")], 3)
    assert join(lab) == [13, 10, 11, 12] and lab.shown().free == 4


def test_use_that_the_scheduler_does_not_know_of_counts_only_once_it_lasts(with_files, monkeypatch):
    lab, cards = with_files, [card("D", 90, minor=0)]
    join(lab, cards)
    assert lab.shown().slots[0].state == "free"

    monkeypatch.setattr(joining_readings, "UNCLAIMED_FOR", timedelta(0))
    join(lab, cards)

    assert lab.shown().slots[0].state == "outside"


def test_a_silent_source_leaves_old_readings_and_one_that_is_removed_leaves_none(with_files):
    lab, ago = with_files, timedelta(minutes=5)
    join(lab)
    Device.objects.update(read_at=F("read_at") - ago, sourced_at=F("sourced_at") - ago)

    lab.poll()
    assert lab.shown().oldest_stale
    lab.cluster.config = {"login": "local"}
    lab.poll()

    assert (lab.shown().oldest_stale, use(lab)) == (None, [None] * 4)


def test_on_yarn_a_source_has_the_readings_and_the_node_manager_the_holders(db):
    cluster = yarn_cluster("y", exporters="far:9400", polled_at=timezone.now())
    node = Node.objects.create(cluster=cluster, name="far.example", total={"gpu": 2})
    listed = [card("A", 1, minor=0), Card("y/far.example/gpu/1", "", minor=1, reading=Reading())]
    read = [card("A", 80, faults=(ECC,)), card("B", 60, minor=1)]

    def stored(holder):
        record_readings(cluster, {node.pk: NodeReading(dict.fromkeys(listed, holder))})
        return list(node.devices.order_by("minor").values_list("utilization", "application"))

    stored("first")
    for holder in ("second", "third"):
        join_readings(cluster, [HostReading("far", read)])
        assert stored(holder) == [(80, holder), (60, holder)]
    Device.objects.update(sourced_at=F("sourced_at") - timedelta(minutes=5))

    assert stored("") == [(1, ""), (None, "")]
    assert list(Change.objects.values_list("kind", flat=True)) == ["unhealthy"]


def test_proven_cards_count_with_the_other_slots_of_their_type(with_files, as_admin):
    join(with_files)

    def count(model):
        return len(as_admin.get("/api/v1/devices/", {"model": model}).json()["results"])

    assert (count("a100"), count("NVIDIA A100")) == (8, 4)
    assert [(each.name, each.total) for each in board(with_files.viewer).by_model] == [("a100", 8)]


def test_a_great_many_new_cards_are_proven_over_several_answers(lab, monkeypatch):
    monkeypatch.setattr(joining_readings, "PROVING_SECONDS", 0)
    hosts = [HostReading("n1", CARDS), HostReading("n2", list(map(card, "EFGH")))]
    for proven in ("----", "efgh"):
        join_readings(lab.cluster, hosts)
        assert (lab.proven(), lab.proven("n2")) == ("abcd", proven)
