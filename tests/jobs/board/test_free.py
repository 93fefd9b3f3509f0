import json
import re
from datetime import timedelta
from html import unescape

import pytest
from click.testing import CliRunner
from django.utils import timezone

from devices.models import Cluster, Device, Node
from portal.accounts.services import new_token
from portal.cli import main
from tests.devices.plugins.stand_ins import gpu, listing, mig_device, sliced_gpu

H100, T4 = "NVIDIA H100 80GB HBM3", "Tesla T4"
RESERVATION = {"application": "1", "user": "ann", "node": "b", "resources": {}, "since": 0}
LONG_AGO = timezone.now() - timedelta(minutes=5)


@pytest.fixture
def big(db):
    """A YARN cluster that takes no jobs."""
    now = timezone.now()
    cluster = Cluster.objects.create(name="big", engine="yarn", polled_at=now)
    for name, cards in {
        "a": [(H100, 81559)] * 2 + [(T4, 15360)] * 2,
        "b": [(H100, 81559)] * 3,
        "c": [(T4, None)],
    }.items():
        node = Node.objects.create(cluster=cluster, name=name)
        Device.objects.bulk_create(
            Device(
                uuid=f"{name}{n}", node=node, resource="gpu", model=m, memory_mib=mib, read_at=now
            )
            for n, (m, mib) in enumerate(cards)
        )
    Node.objects.create(cluster=cluster, name="d", total={"gpu": 4}, used={"gpu": 3})
    return cluster


@pytest.fixture
def free(visit, owner):
    def ask(query=""):
        found = visit(owner, f"/api/v1/devices/free/?{query}").json()
        offers = {
            (each["model"], each["memory_gib"]): [(p["node"], p["free"]) for p in each["nodes"]]
            for each in found["results"]
        }
        return offers, found["left_out"]

    return ask


def test_free_cards_are_offered_by_model_and_memory(big, free, cards):
    h100s = {(H100, 80): [("b", 3), ("a", 2)]}
    others = {(T4, 15): [("a", 2)], (None, None): [("d", 1)], (T4, None): [("c", 1)]}
    assert free() == (h100s | others, {})
    assert free("model=h100") == (h100s, {})
    assert free("memory=80 GB") == free("memory=16") == (h100s, {"of unknown memory": 2})
    assert free("gpus=3") == ({(H100, 80): [("b", 3)]}, {})
    assert free("gpus=4") == free("model=h10") == free("cluster=local") == ({}, {})
    assert {card["node"] for card in cards("?gpus=3")} == {"b"}
    assert {card["model"] for card in cards("?memory=80G")} == {H100}


@pytest.mark.parametrize(
    ("rows", "change", "left_out"),
    [
        (Device, {"read_at": LONG_AGO}, {"free when last heard of": 3}),
        (Cluster, {"polled_at": LONG_AGO}, {"free when last heard of": 3}),
        (Cluster, {"problem": "No answer."}, {"free when last heard of": 3}),
        (Node, {"reported_state": "reserved"}, {"on reserved machines": 3}),
        (Cluster, {"facts": {"reservations": [RESERVATION]}}, {"on reserved machines": 3}),
        (Device, {"unfit": "Overheats."}, {}),
        (Device, {"outside_since": LONG_AGO}, {}),
        (Node, {"drained_at": LONG_AGO}, {}),
        (Node, {"state": "lost"}, {}),
        (Node, {"total": {"gpu": 3}, "used": {"gpu": 3}}, {}),
        (
            Node,
            {"total": {"cpus": 8}, "used": {"cpus": 8}},
            {"on machines with no CPUs or memory left": 3},
        ),
    ],
)
def test_what_may_not_be_free_is_not_offered(big, free, rows, change, left_out):
    assert free("q=b&model=h100")[0]
    rows.objects.update(**change)
    assert free("q=b&model=h100") == ({}, left_out)


def test_a_sliced_card_is_offered_as_its_slices_to_whoever_wants_one(smi, poll, free):
    smi.says("-L", listing("3g.40gb", "3g.40gb"))
    poll(sliced_gpu([mig_device(0, 40192), mig_device(1, 40192)], total="81920 MiB"))
    assert free()[0] == {("Test card MIG 3g.40gb", 39): [(Node.objects.get().name, 2)]}
    assert free("gpus=2")[0] == free("memory=80G")[0] == {}


def test_the_board_says_how_to_use_each_place(big, poll, visit, read, owner):
    poll(gpu(0, model="A10"), gpu(1, model="A10"), gpu(2, model="L4"))
    assert "b 3 a 2 Submit with YARN" in read(owner, "/devices/")
    page = visit(owner, "/devices/?gpus=2").text
    form = visit(owner, unescape(re.search(r'href="([^"]*)">Submit here', page)[1])).context["form"]
    assert [form[key].value() for key in ("cluster", "gpus", "gpu_model")] == ["local", "2", "A10"]
    assert "No machine has 9 such GPUs free" in read(owner, "/devices/?gpus=9")
    assert "Give a size with its unit" in read(owner, "/devices/?memory=lots")


def test_the_command_says_where_to_run(big, live_server, owner, monkeypatch):
    monkeypatch.setenv("GPUYARD_URL", live_server.url)
    monkeypatch.setenv("GPUYARD_TOKEN", new_token(owner))
    done = CliRunner().invoke(main, ["devices", "--gpus", "2", "--memory", "40G"])
    assert done.stdout.splitlines()[1:] == [
        f"{H100}  80 GiB  5     big      Submit with YARN  b (3), a (2)"
    ]
    assert done.stderr == "Not counted: 2 of unknown memory.\n"
    found = json.loads(CliRunner().invoke(main, ["devices", "--free", "--json"]).stdout)
    assert found["results"][0]["most_on_one"] == 3


def test_an_empty_portal_asks_where_the_gpus_are(poll, place, visit, read, admin, owner):
    poll()
    ways = re.findall(r'href="([^"]*\?engine=[^"]*)"', visit(admin, "/").text)
    assert {"slurm", "yarn"} <= {way.partition("=")[2] for way in ways}
    assert {visit(admin, way).status_code for way in ways} == {200}
    assert f"Ask {admin} to add" in read(owner, "/")
    assert "?engine=" not in visit(owner, "/").text

    cluster = Cluster.objects.create(name="big", engine="yarn")
    assert "Where are your GPUs" not in read(admin, "/")
    cluster.delete()
    poll(gpu())
    assert "It has 1 GPU, and takes jobs" in read(admin, "/")
    assert "Where are your GPUs" not in read(owner, "/")
    place()
    assert "Where are your GPUs" not in read(admin, "/")


def test_slots_of_one_type_are_offered_together_although_only_some_are_proven(big, free):
    for slot, device in enumerate(Device.objects.filter(node__name="b")):
        unproven = {"model": "h100", "memory_mib": None} if slot else {}
        Device.objects.filter(pk=device.pk).update(slot=slot, slot_type="h100", **unproven)

    offers, _ = free("gpus=3")

    assert offers == {(H100, 80): [("b", 3)]}
