"""Our own jobs on slots: their lines of the ledger, and the readings that their runners take."""

import time
from dataclasses import replace
from datetime import timedelta

import pytest
from django.db.models import F

from devices.models import Change, Device
from devices.plugins.base import Fault
from devices.states import IDLE_AFTER
from jobs.engines.base import Grant, Observation, Sample, TaskReport, TaskResult
from jobs.engines.inventory import UNNAMED
from jobs.lifecycle.recording import record
from jobs.scheduling.idle_policy import quiet_spans
from jobs.usage.ledger.periodic import observe
from tests.jobs.clusters.conftest import waiting
from tests.jobs.slots.conftest import card, uuids


class Running:
    """A job on n1, with a task for each of `found`: the cards that its runner says it has."""

    def __init__(self, lab, owner, slots, *found, application="7"):
        spec = {"resources": {"gpus": len(slots) // len(found)}, "workers": len(found)}
        self.job, self.began = waiting(lab.cluster, owner, **spec), time.time() - 3600
        self.job.attempts.update(launched_at=self.job.created_at, application=application)
        self.reports = [
            TaskReport(self.began, devices={"gpu": each and uuids(each)}, slots=slots)
            for each in found
        ]

    def seen(self, *cards, sample="1", ended_at=None):
        result = ended_at and TaskResult(None, 0, ended_at, ended_at)
        reports = [replace(report, result=result) for report in self.reports]
        grants = [Grant(str(n), n, "n1", self.began, ended_at) for n in range(len(reports))]
        samples = {0: Sample(sample, {each.uuid: each for each in cards})} if cards else {}
        phase = "ended" if ended_at else "running"
        record(
            self.job.pk,
            self.job.latest_attempt(),
            Observation(phase, reports, grants, samples=samples),
        )
        return [task.devices for task in self.job.latest_attempt().tasks.order_by("index")]

    def end(self, *cards):
        return self.seen(*cards, ended_at=time.time())

    def lines(self):
        return list(self.job.allocations.order_by("pk").values_list("device__slot", "model"))


@pytest.fixture
def start(lab, owner):
    lab.types["n1"] = ["a100", "a100", "t4", "t4"]
    lab.poll()
    return lambda *given, **named: Running(lab, owner, *given, **named)


@pytest.mark.parametrize("holder", ["7", UNNAMED])
def test_cards_are_held_as_soon_as_they_are_shown_and_free_as_soon_as_it_ends(lab, start, holder):
    job = start([0, 1], "B", "A")

    assert job.seen() == [uuids("B"), uuids("A")]
    assert [s.holder and s.holder.job.pk for s in lab.shown().slots] == [job.job.pk] * 2 + [
        None
    ] * 2
    lab.give(holder, 0, 1)
    job.seen(card("B", 90))
    assert lab.devices()[0].utilization == 90
    job.end()

    assert (lab.shown().free, lab.proven()) == (4, "ba--")
    assert all(device.is_unmeasured for device in lab.devices())


def test_its_samples_tell_its_cards_apart_where_the_slots_files_are_known(lab, start):
    lab.minors = {("n1", n): n for n in range(4)}
    job = start([0, 1], "BA")
    lab.give("7", 0, 1)

    assert job.seen(card("B", 20, minor=1), card("A", 10, minor=0)) == job.seen() == [uuids("BA")]

    assert (lab.proven(), lab.devices()[0].utilization) == ("AB--", 10)


def test_a_job_that_no_poll_saw_is_charged_with_the_model_of_its_slot(lab, start):
    first, second = start([2], "C"), start([3], "D", application="8")
    lab.give("5", 3)  # Other work, which has ended since.

    first.end(card("C"))
    second.end()

    assert (first.lines(), second.lines()) == ([(2, "t4")], [(3, "t4")])
    assert lab.proven() == "--C-"
    assert (lab.devices()[2].model, lab.devices()[2].memory_mib) == ("NVIDIA A100", 40960)


def test_without_a_vendors_tool_it_is_shown_on_its_slots_which_keep_its_lines(lab, start):
    job = start([2], None)
    lab.give("7", 2)

    assert job.seen() == job.end() == [["lab/n1/gpu/2"]]
    start([2], "C", application="8").seen()

    assert job.job.allocations.get().device.uuid == "GPU-C"
    assert job.job.latest_attempt().tasks.get().devices == ["GPU-C"]


def test_a_runner_that_names_the_slot_and_card_of_other_work_changes_neither(lab, start):
    start([0], "A", application="6").seen()
    lab.give("6", 0)
    job = start([0], "A")

    assert job.seen(card("A", 99)) == [[]]
    lab.give("7", 2)
    assert job.seen(card("A", 99)) == job.end(card("A", 99)) == [["lab/n1/gpu/2"]]

    assert (job.lines(), lab.proven()) == ([(2, "t4")], "A---")
    assert (lab.devices()[0].application, lab.devices()[0].read_at) == ("6", None)


def test_the_poll_corrects_a_runner_that_names_a_cheaper_slot(lab, start):
    job = start([3], None)
    job.seen()
    lab.give("7", 0)
    job.seen()
    lab.give("", 0)

    job.end()

    assert job.lines() == [(0, "a100")]


def test_samples_make_a_job_busy_and_idle_and_raise_no_alarm(lab, start):
    job, faults = start([0], "A"), (Fault("ecc", "Made up.", unfit=True),)
    lab.give("7", 0)
    job.seen(card("A", 90, faults=faults))
    observe()
    assert job.job.allocations.get().activity[-1][1:] == [1, 0]

    job.seen(card("A", 0), sample="2")
    Device.objects.update(quiet_since=F("quiet_since") - IDLE_AFTER)
    observe()

    assert job.job.allocations.get().activity[-1][1:] == [0, 1]
    assert (lab.shown().slots[0].state, [*quiet_spans()]) == ("idle", [job.job.pk])
    assert not Change.objects.exclude(device=None)


def test_a_sample_that_stays_the_same_is_no_new_reading(lab, start):
    job = start([0], "A")
    lab.give("7", 0)
    job.seen(card("A", 0))
    Device.objects.update(read_at=F("read_at") - timedelta(minutes=2))

    lab.poll()
    job.seen(card("A", 0))

    assert lab.devices()[0].is_unmeasured and not quiet_spans()
