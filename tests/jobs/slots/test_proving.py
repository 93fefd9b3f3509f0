import random

import pytest
from django.utils import timezone

from devices.inventory import record_cards
from devices.models import Cluster, Device, Node
from jobs.clusters.proving_cards import Seating, Witness
from jobs.clusters.slots import slots_on
from tests.jobs.slots.conftest import card, uuids

UNSEEN_JOB, JOB, SOURCE = Witness


def prove(lab, letters, among, by=JOB, node="n1"):
    row = lab.cluster.nodes.get(name=node)
    Seating(row, slots_on(row)).prove(uuids(letters), among, by)
    return lab.proven(node)


def test_the_sets_of_several_jobs_are_intersected(lab):
    assert prove(lab, "BA", [0, 1]) == "ba--"
    rows = {device.uuid: device.pk for device in lab.devices()[:2]}

    assert prove(lab, "BC", [1, 2]) == "ABC-"

    assert {device.uuid: device.pk for device in lab.devices()[:2]} == rows
    assert Device.objects.count() == 8


def test_true_evidence_never_rules_out_the_truth(lab):
    chance = random.Random(1)
    for _ in range(12):
        Device.objects.all().delete()
        lab.types = {"n1": ["a100"] * 6}
        lab.poll()
        truth = chance.sample("ABCDEF", 6)
        for _ in range(8):
            among = chance.sample(range(6), chance.randint(1, 4))
            found = [truth[n] for n in among[: chance.choice([1, 6, 6])]]
            prove(lab, sorted(found), among, chance.choice([*Witness]))
            named = [device for device in lab.devices() if device.possible_slots]
            assert all(truth.index(d.uuid[-1]) in d.possible_slots for d in named)
            assert all(d.slot in d.possible_slots for d in named)
            assert [device.slot for device in lab.devices()] == [*range(6)]


def test_a_card_that_is_swapped_keeps_its_own_row_and_finds_it_again(lab):
    slot = lab.devices()[0].pk
    prove(lab, "A", [0])

    assert prove(lab, "B", [0], UNSEEN_JOB) == "A---"
    assert prove(lab, "B", [0]) == "B---"
    assert Device.objects.get(uuid="GPU-A", retired=True).pk == slot
    assert prove(lab, "A", [3], node="n2") == "---A"
    assert lab.devices("n2")[3].pk == slot


@pytest.mark.parametrize("node", ["n1", "n2"])
def test_a_job_cannot_take_a_card_from_a_slot_that_it_does_not_hold(lab, node):
    prove(lab, "A", [0])

    prove(lab, "A", [1], node=node)

    assert (lab.proven(), lab.proven("n2")) == ("A---", "----")
    assert prove(lab, "A", [1], SOURCE, node) == "-A--"


def test_a_job_cannot_deny_a_card_that_a_source_lists(lab):
    prove(lab, "A", [0])
    Device.objects.update(sourced_at=timezone.now())

    assert prove(lab, "B", [0]) == "A---"


def test_cards_that_have_changed_places_are_found_out_by_jobs(lab):
    prove(lab, "A", [0])
    prove(lab, "B", [1])

    steps = [prove(lab, letter, [slot]) for letter, slot in (("B", 0), ("A", 1), ("B", 0))]

    assert steps == ["-B--", "-A--", "BA--"]


@pytest.mark.parametrize(("name", "proven"), [("n1.example", "A---"), ("head", "----")])
def test_the_portals_own_machine_gives_up_a_card_only_if_it_is_the_node(lab, name, proven):
    local = Cluster.objects.create(name="local", engine="local")
    record_cards(Node.objects.create(cluster=local, name=name), "nvidia", [card("A")])

    assert prove(lab, "A", [0]) == proven


def test_with_a_slot_fewer_the_other_cards_may_have_moved_up(lab):
    for slot, letter in enumerate("ABCD"):
        prove(lab, letter, [slot])
    lab.types["n1"].pop()

    lab.poll()

    assert lab.proven() == "abc"
    assert prove(lab, "B", [0]) == "Bac"
