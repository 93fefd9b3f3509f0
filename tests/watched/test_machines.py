"""Which machines and cards are on the board, whatever sources call them and however they fail."""

from dataclasses import replace
from datetime import timedelta
from itertools import count

import pytest

from devices import drains
from devices.health import ALERTS
from devices.inventory import poll_local
from devices.models import Change, Cluster, Device, Node
from devices.plugins.base import Fault
from jobs.board import board
from jobs.clusters.joining_readings import join_readings
from jobs.engines.sources.base import HostReading
from jobs.lifecycle.retiring import restore_cluster, retire_cluster
from jobs.usage.ledger.watched_use import forget_former_machines
from tests.jobs.slots.conftest import Lab
from tests.jobs.usage import test_capacity as capacity
from tests.jobs.usage.test_observing import by
from tests.watched.conftest import OFF, card, device, host, shown

ECC = (Fault("ecc", "It has uncorrected errors.", unfit=True),)


def changes():
    return list(Change.objects.order_by("pk").values_list("kind", flat=True))


def test_cards_show_who_is_on_them(fleet, owner):
    cards = [
        card("A", 90, users=["ann", "bob"]),
        card("B"),
        card("C", 0, 9000),
        card("D", 80, 900),
        card("E", None, None),
        card("F"),
    ]
    fleet.watch(one=host("gpu1", *cards, pods={"F": ["vision/train-0"]}))

    assert shown(owner)["gpu1"] == [
        *("allocated ann bob", "free", "allocated (someone)", "allocated (someone)"),
        *("unknown", "allocated vision"),
    ]
    fleet.run(15)
    assert shown(owner)["gpu1"][-1] == "idle vision"
    assert changes() == []


def test_a_silent_machine_is_unknown_at_once_and_lost_later(fleet, owner):
    gpu1 = host("gpu1", card("A", 0, users=["ann"]), card("B"))
    fleet.watch(gpu1=gpu1, gpu2=host("gpu2", card("C")))
    fleet.run(20)
    heard_at = device("A").read_at
    fleet.says["gpu1"] = OFF
    fleet.run(1)

    assert shown(owner) == {"gpu1": ["unknown", "unknown"], "gpu2": ["free"]}
    assert changes() == []

    fleet.restart()
    fleet.run(3)
    node = Node.objects.get(name="gpu1")
    assert (node.state, node.silent_since, node.problem) == ("lost", heard_at, "gpu1 is off.")
    assert changes() == ["state"]
    assert not Device.objects.exclude(missing_since=None).exists()

    fleet.says["gpu1"] = gpu1
    fleet.run(1)
    assert shown(owner)["gpu1"] == ["allocated ann", "free"]


def test_one_that_has_never_answered_is_listed_until_its_real_name_is_known(fleet, owner):
    fleet.watch(**{"10.0.0.1": OFF, "exporter": host("gpu1", card("A"))})
    assert shown(owner) == {"10.0.0.1": [], "gpu1": ["free"]}

    fleet.says["10.0.0.1"] = host("10.0.0.1", card("A"))
    fleet.run(1)

    assert shown(owner) == {"gpu1": ["free"]}
    assert Node.objects.count() == 1


def test_a_host_that_drops_out_of_prometheus_is_silent_until_it_is_retired(fleet, owner):
    both = [host("gpu1", card("A")), host("gpu2", card("B"))]
    fleet.watch(prometheus=both)
    fleet.says["prometheus"] = both[:1]
    fleet.run(2)
    assert shown(owner) == {"gpu1": ["free"], "gpu2": ["unknown"]}

    drains.retire(Node.objects.get(name="gpu2"), reason="Sold.", by="admin")
    fleet.run(1)
    assert shown(owner) == {"gpu1": ["free"]}

    fleet.says["prometheus"] = [both[1], HostReading("gpu1", problem="Its series are stale.")]
    fleet.run(1)
    assert shown(owner) == {"gpu1": ["unknown"], "gpu2": ["free"]}


def test_a_node_that_is_scaled_away_leaves_quietly_and_one_that_is_down_stays(fleet, owner):
    nodes = [replace(host(name, card(name, 90, users=["ann"])), target=name) for name in "AB"]
    down = [HostReading("", problem="No series.", target=name) for name in "AB"]
    fleet.watch(prometheus=nodes)
    fleet.run(2)
    fleet.says["prometheus"] = down
    fleet.run(2)
    fleet.says["prometheus"] = down[1:]
    fleet.run(8)

    assert shown(owner) == {"B": ["unknown"]}
    assert list(Change.objects.values_list("node__name", "kind")) == [("B", "state")]
    assert +capacity.minutes() == {"allocated": 4, "unobserved": 6 + 10}

    for days, left in ((6, ["A", "B"]), (2, ["B"])):
        fleet.clock.shift(timedelta(days=days))
        before = capacity.minutes()
        forget_former_machines()
        assert sorted(Device.objects.values_list("uuid", flat=True)) == left
        assert capacity.minutes() == before


def test_one_vendor_s_failing_tool_leaves_its_cards_unknown(fleet, owner):
    whole = host("gpu1", card("AMD-1"), card("GPU-1", 90, users=["ann"]), card("GPU-2"))
    fleet.watch(one=whole)
    fleet.says["one"] = replace(host("gpu1", card("AMD-1")), failed_tools={"GPU-.*": "It hangs."})
    fleet.run(3)
    assert shown(owner) == {"gpu1": ["free", "unknown", "unknown"]}
    assert (Node.objects.get().problem, changes(), by("user")) == ("It hangs.", ["unhealthy"], {})

    fleet.says["one"] = replace(whole, cards=whole.cards[:2], failed_tools={"other": "No driver."})
    fleet.run(1)
    assert shown(owner) == {"gpu1": ["free", "allocated ann", "missing"]}
    assert Node.objects.get().problem == ""


@pytest.mark.parametrize("name", ["gpu1", "gpu{}"])
def test_a_source_that_makes_up_cards_or_machines_is_stopped(fleet, name):
    numbers = count()

    def made_up():
        n = next(numbers)
        return [host(name.format(n), *(card(f"{n}-{i}") for i in range(8)))]

    fleet.watch(one=made_up)
    fleet.run(17)
    before = Device.objects.count()
    fleet.run(2)

    assert Device.objects.count() == before <= 128
    assert "keeps naming new" in Node.objects.last().problem


def test_two_sources_give_one_card_with_the_best_of_each_and_no_flapping(fleet, owner):
    by_ssh = host(
        "gpu1.lab",
        card("A", 90, users=["ann"], faults=ECC, minor=3),
        card("B", 90, users=["bob"]),
        card("C", 90, users=["root"]),
    )
    exported = [card(uuid, 80, 9000, model="Tesla T4") for uuid in "ABC"]
    exported[0] = replace(exported[0], reading=replace(exported[0].reading, power_w=60))
    by_pod = host("dcgm-x7f2k", *exported, pods={"C": ["vision/train-0"]})
    fleet.watch(ssh=by_ssh, again=replace(by_ssh, host="10.0.0.1"), exporter=by_pod)
    expected = {"gpu1.lab": ["unhealthy ann", "allocated bob", "allocated vision"]}
    since = device("B").holders[0]["since"]

    for step in ("as it is", "restart", "new pod", "ssh off", "ssh back"):
        if step == "restart":
            fleet.restart()
        if step == "new pod":
            fleet.says["exporter"] = replace(by_pod, host="dcgm-9qq4z")
        fleet.says["ssh"] = fleet.says["again"] = OFF if step == "ssh off" else by_ssh
        fleet.run(1)
        assert shown(owner) == expected, step
        first = device("A")
        assert (first.model, first.minor, first.power_w) == ("T4", 3, 60)
    assert device("B").holders[0]["since"] == since
    assert changes() == ["unhealthy"]

    fleet.says["ssh"] = fleet.says["again"] = OFF
    fleet.run(3)
    assert shown(owner)["gpu1.lab"] == [
        "unhealthy (someone)",
        "allocated (someone)",
        "allocated vision",
    ]


def test_a_card_is_missing_only_if_a_source_that_listed_it_says_so(fleet, owner):
    fleet.watch(ssh=host("gpu1", card("A"), card("B"), card("C")), other=host("gpu1", card("A")))
    fleet.says["ssh"] = OFF
    fleet.run(2)
    assert shown(owner) == {"gpu1": ["free", "unknown", "unknown"]}

    fleet.says |= {"ssh": host("gpu1", card("A"), card("B")), "other": OFF}
    fleet.run(1)
    assert shown(owner) == {"gpu1": ["free", "free", "missing"]}

    fleet.says["ssh"] = host("gpu1")
    fleet.run(1)
    assert shown(owner) == {"gpu1": ["missing"] * 3}


def test_machines_of_one_name_stay_apart_and_a_card_may_move(fleet, owner):
    fleet.watch(one=host("ubuntu", card("A"), card("B")), two=host("ubuntu", card("C"), card("D")))
    fleet.says["one"] = OFF
    fleet.run(1)
    fleet.says["two"] = host("ubuntu", card("B"), card("C"), card("D"))
    fleet.run(2)

    assert shown(owner) == {"ubuntu": ["free"] * 3, "ubuntu (2)": ["unknown"]}


def test_slices_come_from_one_source_and_get_the_pods_of_another(fleet, owner):
    def slices(name):
        return [
            card(f"{name}{gi}", None, 10, parent="A", share=0.5, details={"gi": gi}) for gi in "12"
        ]

    whole = card("A", None, 20, sliced=True)
    fleet.watch(
        ssh=host("gpu1", whole, *slices("MIG-")),
        exporter=host("gpu1", whole, *slices("A/"), pods={"A/2": ["vision/serve"]}),
    )

    assert shown(owner) == {"gpu1": ["allocated"]}
    held = {each.uuid: len(each.holders) for each in Device.objects.filter(retired=False)}
    assert held == {"A": 0, "MIG-1": 0, "MIG-2": 1}


def test_removing_an_address_takes_its_machines_away_without_alerts(fleet, owner):
    ssh, exporter = host("gpu1", card("A"), card("B")), host("gpu1", card("A"))
    fleet.watch(ssh=ssh, exporter=exporter, other=host("gpu2", card("C")), never=OFF)
    fleet.watch(exporter=exporter)
    fleet.run(3)
    assert shown(owner) == {"gpu1": ["free"]}

    fleet.watch(ssh=ssh, other=host("gpu2", card("C")))
    assert shown(owner) == {"gpu1": ["free", "free"], "gpu2": ["free"]}
    assert changes() == []


def test_a_retired_cluster_is_not_asked_and_comes_back_whole(fleet, owner):
    cluster = fleet.watch(one=host("gpu1", card("A")))
    retire_cluster(cluster, by="admin")
    fleet.run(1)
    assert (shown(owner), fleet.askers["lab"].sources) == ({}, {})

    restore_cluster(cluster, by="admin")
    fleet.restart()
    fleet.run(1)
    assert shown(owner) == {"gpu1": ["free"]}


def test_the_first_watched_cluster_keeps_a_card_until_it_loses_the_machine(fleet, owner):
    def homes():
        return [each.node.cluster.name for each in Device.objects.all()], len(shown(owner))

    fleet.watch("first", one=host("gpu1", card("A")))
    fleet.watch("second", two=host("gpu1.lab", card("A")))
    fleet.run(2)
    assert homes() == (["first"], 1)

    fleet.says["one"] = OFF
    fleet.run(2)
    fleet.says["one"] = host("gpu1", card("A"))
    fleet.run(2)
    assert homes() == (["second"], 1)


@pytest.mark.parametrize("watched_first", [True, False])
def test_this_machine_keeps_its_cards_for_its_own_jobs(fleet, owner, watched_first):
    poll_local()
    cards = [card(each.uuid, 90, users=["ann"]) for each in Device.objects.all()]
    if watched_first:
        Cluster.objects.all().delete()
    fleet.watch(one=host("here", *cards))
    for _ in range(3):
        poll_local()
        fleet.run(1)

    assert list(shown(owner).values()) == [["free"] * 4]
    assert Device.objects.usable().filter(node__cluster__name="local").count() == 4
    assert not Change.objects.filter(kind__in=ALERTS).exists()


def test_a_scheduler_that_knows_no_uuids_keeps_its_machine(fleet, owner):
    fleet.watch(one=host("gpu1.lab", card("A"), card("B")), two=host("gpu2", card("C")))
    other = Cluster.objects.create(name="slurm", engine="slurm")
    Node.objects.create(cluster=other, name="gpu1", total={"gpu": 2})
    Node.objects.create(cluster=other, name="gpu2", total={"gpu": 8})
    fleet.run(1)

    watched = Node.objects.filter(cluster__name="lab").exclude(state="gone")
    assert [node.name for node in watched] == ["gpu2"]


def test_machines_that_later_get_a_scheduler_count_there_for_as_long_as_it_is_in_use(fleet, admin):
    def homes():
        return [slot.device.node.cluster.name for slot in board(admin).slots if slot.device.read_at]

    cards = [card(f"GPU-{name}", 90, users=["ann"], minor=n) for n, name in enumerate("ABCD")]
    fleet.watch(one=host("n1", *cards))
    fleet.run(2)
    slurm = Lab("slurm", admin)
    slurm.minors = {("n1", n): n for n in range(4)}
    for _ in range(3):
        slurm.poll()
        join_readings(slurm.cluster, [fleet.says["one"]])
        fleet.run(1)
        assert homes() == ["slurm"] * 4
        assert board(admin).gpus.total == 8
    assert by("cluster")["lab"] == 4 * 2

    retire_cluster(slurm.cluster, by="admin")
    fleet.run(1)
    assert shown(admin) == {"n1": ["allocated ann"] * 4}
    assert not Change.objects.filter(kind__in=ALERTS).exists()
