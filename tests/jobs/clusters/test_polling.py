"""Polls of a small cluster that replays a real one's replies. One node in twenty hangs."""

from dataclasses import replace

import pytest
from django.db.models import F
from django.utils import timezone

from devices.models import Change, Cluster, Device, Node
from devices.plugins import Card
from jobs.clusters import rounds
from jobs.clusters.backends import backend_for, inventory_of
from jobs.clusters.polling import NODE_POLL, REJOINING, poll_cluster, read_node, record_readings
from jobs.engines.fit import GPU
from jobs.engines.inventory import UNNAMED, NodeReading
from jobs.engines.yarn import watching
from jobs.engines.yarn.hadoop import ResourceManager
from jobs.models import Allocation, OutsideApplication
from jobs.spec import parse_spec
from jobs.usage.ledger.metering import meter
from tests.benchmarks.yarn_replay import GPUS_A_NODE, HANGING_EVERY, WAITING, host_of, replay
from tests.benchmarks.yarn_writes import rows_written
from tests.clusters import yarn_cluster
from tests.support import wait_for

pytestmark = pytest.mark.django_db(transaction=True)

NODES, APPLICATIONS = HANGING_EVERY, 40
HANGING = host_of(NODES - 1)


class Lab:
    def __init__(self, server):
        watching._settings_expire_at.clear()  # It is by address, and tests reuse those.
        self.server, self.rounds = server, []
        self.id = yarn_cluster("lab", yarn_urls=server.url).pk

    def begin(self):
        cluster = Cluster.objects.get(pk=self.id)
        if started := rounds.begin(cluster, poll_cluster(cluster)):
            self.rounds.append(started)
        meter(cluster)

    def poll(self):
        """Return the rows that it wrote."""
        with rows_written() as rows:
            self.begin()
            self.finish()
        return rows

    def finish(self):
        self.server.call("wake")
        for each in self.rounds:
            each.join()


@pytest.fixture
def lab():
    with replay(NODES, APPLICATIONS) as server:
        lab = Lab(server)
        yield lab
        lab.finish()


def let_nodes_come_due():
    Node.objects.update(devices_asked_at=F("devices_asked_at") - NODE_POLL)


def problems():
    return dict(Node.objects.exclude(devices_problem="").values_list("name", "devices_problem"))


def charged_gpu_seconds():
    lines = Allocation.objects.filter(user_name__startswith="user-")
    return sum(line.count * (line.ended_at - line.started_at).total_seconds() for line in lines)


def test_a_hanging_node_is_reported_while_the_others_are_read(lab, monkeypatch):
    monkeypatch.setattr(rounds, "PATIENCE_SECONDS", 0.2)

    lab.begin()

    wait_for(lambda: Device.objects.count() == (NODES - 1) * GPUS_A_NODE)
    wait_for(lambda: list(problems()) == [HANGING])
    assert "did not answer in time" in problems()[HANGING]
    lab.finish()
    assert (problems(), Device.objects.count()) == ({}, NODES * GPUS_A_NODE)


def test_a_node_is_not_asked_again_while_it_owes_an_answer(lab):
    lab.begin()
    wait_for(lambda: Device.objects.count() == (NODES - 1) * GPUS_A_NODE)
    let_nodes_come_due()

    lab.poll()

    assert lab.server.call("take_requests")["nvidia-smi"] == NODES + NODES - 1


def test_an_unchanged_cluster_only_notes_when_it_was_read(lab):
    lab.poll()
    lab.server.call("take_requests")
    facts = Cluster.objects.get().facts

    assert lab.poll() == {"cluster": 2}
    assert Cluster.objects.get().facts == facts
    assert list(lab.server.call("take_requests")) == ["ResourceManager"]


def test_only_what_changed_is_written_or_asked_for(lab):
    lab.poll()
    lab.server.call("take_requests")
    lab.server.call("advance", replaced=3, unhealthy=1)

    rows = lab.poll()

    assert lab.server.call("take_requests")["nvidia-smi"] == 1
    # The node's state, and when it was asked. The waiting applications' charges have not grown.
    assert (rows["node"], rows["change"], rows["device"]) == (2, 1, GPUS_A_NODE)
    assert rows["outsideapplication"] == APPLICATIONS + 3
    assert Change.objects.get().text == "YARN lists it as unhealthy. 1/1 local-dirs are bad"
    holders = Device.objects.filter(node__name=host_of(0)).values_list("application", flat=True)
    new = APPLICATIONS + WAITING + 1
    assert [int(holder[-4:]) for holder in holders[::2]] == [new, new + 1, new + 2, 4]


def test_nodes_that_have_yet_to_find_a_new_resource_manager_still_take_jobs(lab, monkeypatch):
    def poll_and_admit():
        lab.poll()
        spec = parse_spec({"command": "true", "resources": {"gpus": 1}})
        cluster = Cluster.objects.get()
        return dict(backend_for(cluster).refusals(spec, inventory_of(cluster)))

    assert poll_and_admit() == {}
    facts = Cluster.objects.get().facts
    with monkeypatch.context() as patch:
        patch.setattr(ResourceManager, "nodes", lambda self: [])
        assert (poll_and_admit(), Cluster.objects.get().facts) == ({}, facts)
        Node.objects.update(unlisted_since=F("unlisted_since") - REJOINING)
        assert poll_and_admit() == {"cluster": "lab has no nodes."}
    assert poll_and_admit() == {}
    assert not Node.objects.exclude(unlisted_since=None)


def test_a_nodes_settings_are_kept_between_its_readings(lab):
    lab.poll()
    Node.objects.update(runs_docker=True)
    let_nodes_come_due()
    lab.server.call("take_requests")

    lab.poll()
    assert lab.server.call("take_requests")["NodeManager"] == NODES
    assert Node.objects.filter(runs_docker=True).count() == NODES

    Node.objects.filter(name=host_of(0)).update(devices_problem="It was restarting.")
    let_nodes_come_due()
    lab.poll()
    assert Node.objects.get(runs_docker=None).name == host_of(0)


@pytest.mark.parametrize(
    ("counted", "holders", "is_asked_soon"),
    [
        (1, ["application_1_0001", ""], False),
        (2, ["application_1_0001", ""], True),
        (1, [UNNAMED, UNNAMED], False),
        (0, [UNNAMED, UNNAMED], True),
    ],
)
def test_a_node_is_asked_early_only_while_it_disagrees_with_yarn(counted, holders, is_asked_soon):
    cluster, now = yarn_cluster("lab"), timezone.now()
    node = cluster.nodes.create(name="gpu-1", used={GPU: counted}, devices_asked_at=now)
    cards = {Card(f"GPU-{n}", "T4"): holder for n, holder in enumerate(holders)}

    record_readings(cluster, {node.pk: NodeReading(cards)})

    assert (Node.objects.get().devices_asked_at < now) == is_asked_soon


def test_the_ledger_holds_what_yarn_counted_across_batches(lab, monkeypatch):
    monkeypatch.setattr("jobs.usage.ledger.outside.BATCH", 7)
    for replaced in (0, 10, 0, 25):
        lab.server.call("advance", replaced=replaced)
        meter(Cluster.objects.get())

    assert charged_gpu_seconds() == pytest.approx(lab.server.call("gpu_seconds"))
    assert OutsideApplication.objects.exclude(ended_at=None).count() == 35
    assert Allocation.objects.exclude(outcome="running").count() == 35


@pytest.mark.variation
def test_more_applications_take_no_more_requests():
    def requests_for(applications):
        with replay(1, applications) as server:
            Lab(server).poll()
            assert OutsideApplication.objects.count() == applications + WAITING
            Cluster.objects.all().delete()
            return server.call("take_requests")

    assert requests_for(10) == requests_for(600)


@pytest.mark.parametrize("fault", ["nonsense", "bug"])
def test_one_nodes_bad_reading_costs_the_others_nothing(lab, monkeypatch, fault):
    def read(backend, node):
        reading = read_node(backend, node)
        if node.name != host_of(3):
            return reading
        assert fault != "bug"
        return replace(reading, holders={replace(card, index=-1): "" for card in reading.holders})

    monkeypatch.setattr(rounds, "read_node", read)

    lab.poll()

    assert list(problems()) == [host_of(3)]
    assert Device.objects.count() == (NODES - 1) * GPUS_A_NODE
