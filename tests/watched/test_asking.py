"""Sources are asked each on its own."""

import os
import threading
import time

import pytest

from devices.errors import Denied
from devices.models import Cluster, Device, Node
from jobs.clusters import asking, rounds
from jobs.clusters.asking import Asker, ask_all
from jobs.engines.sources import kinds
from jobs.lifecycle.retiring import retire_cluster
from tests.support import wait_for
from tests.watched.conftest import OFF, Fleet, card, host, shown


@pytest.fixture
def says(monkeypatch):
    monkeypatch.setattr(kinds, "KINDS", {"Sources": (fleet := Fleet(None))})
    monkeypatch.setattr(asking, "BATCH_SECONDS", 0.02)
    return fleet.says


def watching(says):
    return Cluster.objects.create(
        name="lab", engine="watched", config={"exporters": ",".join(says)}
    )


def test_one_that_hangs_delays_no_other_and_is_not_asked_again(transactional_db, says, monkeypatch):
    asked, may_answer = [], threading.Event()

    def hanging():
        asked.append("hanging")
        may_answer.wait(60)
        return [host("hanging", card("A"))]

    def quick():
        asked.append("quick")
        return [host("quick", card("B"))]

    for name in ("SHORTEST_PERIOD", "LONGEST_PERIOD"):
        monkeypatch.setattr(asking, name, 0.01)
    monkeypatch.setattr(asking, "PATIENCE_SECONDS", 0.1)
    says |= {"hanging": hanging, "quick": quick}
    cluster, threads = watching(says), set(threading.enumerate())
    try:
        for _ in range(3):
            rounds.poll(cluster.pk)
        wait_for(lambda: asked.count("quick") > 3 and Node.objects.exclude(silent_since=None))
        assert [each.uuid for each in Device.objects.all()] == ["B"]
        assert Node.objects.get(name="hanging").problem == "hanging did not answer in time."
        assert asked.count("hanging") == 1

        may_answer.set()
        wait_for(lambda: Device.objects.count() == 2)
    finally:
        may_answer.set()
        retire_cluster(cluster, by="admin")
        wait_for(lambda: set(threading.enumerate()) <= threads)


def test_rubbish_costs_no_other_source_its_readings(transactional_db, says):
    says |= {
        "crashing": lambda: 1 / 0,
        "unstorable": host("unstorable", card("A", memory=-1)),
        "good": host("good", card("B")),
    }

    answers = ask_all(watching(says))

    assert [each.problem for each in answers.values()] == [
        "crashing could not be read. See the log.",
        "unstorable gave values that cannot be stored.",
        "",
    ]
    assert [each.uuid for each in Device.objects.all()] == ["B"]


def test_more_sources_than_threads_are_all_asked_once_a_period(db, says, monkeypatch):
    monkeypatch.setattr(asking, "AT_ONCE", 2)
    says |= {name: host(name, card(name)) for name in "ABCDE"}
    asker = Asker(watching(says))

    while len(asker.answers) < 5:
        asker.ask(asker.due())
        assert len(asker.busy) <= 2
        asker.store(asker.gather())

    assert (Device.objects.count(), asker.due()) == (5, [])


def test_those_that_failed_leave_threads_for_the_rest(db, says, monkeypatch):
    says |= dict.fromkeys("ABCDE", OFF) | {"F": host("F", card("F"))}
    asker = Asker(watching(says))
    asker.ask(asker.due())
    while asker.busy:
        asker.store(asker.gather())
    monkeypatch.setattr(asking, "AT_ONCE", 4)
    monkeypatch.setattr(asking, "LONGEST_PERIOD", 0)

    assert asker.due() == ["F", "A", "B"]
    asker.ask("AB")
    assert asker.due() == ["F"]


def test_a_host_that_refuses_the_key_is_left_alone_until_a_check(fleet, owner, admin, client):
    tries = []

    def refusing():
        tries.append(time.time())
        raise Denied("It does not accept the key.")

    cluster = fleet.watch(locked=refusing)
    client.force_login(admin)
    checks = f"/settings/clusters/{cluster.pk}/checks/"
    fleet.restart()
    fleet.poll()
    assert "It does not accept the key." in client.post(checks).text  # As its page opens.
    assert (len(tries), Node.objects.get().problem) == (1, "It does not accept the key.")
    os.utime(asking._denial_of(fleet.askers["lab"].sources["locked"]), (0, time.time() - 301))
    fleet.poll()
    assert len(tries) == 2

    fleet.says["locked"] = host("locked", card("A"))
    client.post(checks, {"trial": ""})
    fleet.run(2)
    assert shown(owner) == {"locked": ["free"]}
