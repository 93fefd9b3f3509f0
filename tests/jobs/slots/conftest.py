import pytest

from devices.models import Cluster, Device
from devices.node_states import NodeState
from devices.plugins.base import Card, Reading
from jobs.board import board
from jobs.clusters.backends import backend_for
from jobs.clusters.polling import poll_cluster
from jobs.engines.inventory import Inventory, NodeReport, Slot
from tests.jobs.clusters.conftest import as_admin  # noqa: F401


class Lab:
    """A cluster whose polls say what the test has set. Nodes n1 and n2 have four a100 each."""

    def __init__(self, name, viewer):
        config = {"login": "local", "exporters": "n[1-2]:9400"}  # Neither is ever asked.
        self.cluster = Cluster.objects.create(name=name, engine="slurm", config=config)
        self.viewer = viewer
        self.types = {"n1": ["a100"] * 4, "n2": ["a100"] * 4}
        self.holders, self.minors = {}, {}  # By node and slot.
        self.follows_bus = False
        self.poll()

    def slots(self, node):
        return [
            Slot(n, model, self.holders.get((node, n), ()), self.minors.get((node, n)))
            for n, model in enumerate(self.types[node])
        ]

    def poll(self):
        nodes = [
            NodeReport(name, NodeState.RUNNING, {"gpu": len(types)}, slots=self.slots(name))
            for name, types in self.types.items()
        ]
        seen = Inventory(nodes=nodes, slots_follow_bus=self.follows_bus)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(type(backend_for(self.cluster)), "poll", lambda *_: seen)
            poll_cluster(self.cluster)
        self.cluster.refresh_from_db()

    def give(self, work, *slots, node="n1"):
        self.holders |= {(node, n): work.split() for n in slots}
        self.poll()

    def devices(self, node="n1"):
        found = Device.objects.filter(node__cluster=self.cluster, node__name=node, retired=False)
        return list(found.order_by("slot"))

    def proven(self, node="n1"):
        """For each slot, its card's letter: small while in doubt, and - if it has none."""
        letters = [(d.uuid[-1], len(d.possible_slots)) for d in self.devices(node)]
        return "".join("-" if not n else c if n == 1 else c.lower() for c, n in letters)

    def shown(self, node="n1"):
        return board(self.viewer, self.cluster.nodes.get(name=node)).nodes[0]

    def holding(self, node="n1"):
        return [slot.holder and slot.holder.user for slot in self.shown(node).slots]


def uuids(letters):
    return [f"GPU-{letter}" for letter in letters]


def card(letter, percent=0, **fields):
    reading = Reading(percent, 100 * percent, faults=fields.pop("faults", ()))
    return Card(f"GPU-{letter}", "NVIDIA A100", memory_mib=40960, reading=reading, **fields)


@pytest.fixture
def lab(db, admin):
    return Lab("lab", admin)
