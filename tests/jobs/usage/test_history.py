"""The windows in which a cluster's record is read. tests/slurm has a real one."""

from datetime import UTC, date, datetime, timedelta

import pytest
from django.utils import timezone

from devices.errors import Unreachable
from devices.models import Cluster
from jobs.engines.runs import Keeping, Records, Run
from jobs.models import Allocation, Availability, HistoryCursor
from jobs.usage.ledger import history_windows
from jobs.usage.ledger.run_ledger import RunLedger
from jobs.usage.reports.capacity import capacity_report
from jobs.usage.reports.scope import Scope

pytestmark = pytest.mark.database
NOW, HOUR = datetime(2026, 5, 20, 12, tzinfo=UTC), timedelta(hours=1)


class Record:
    """A job has ended every hour for ten days."""

    since = date(2026, 5, 10)

    def __init__(self):
        self.ends = [NOW - HOUR * n for n in range(240)]
        self.windows, self.fails_at, self.is_settled, self.is_partial = [], None, True, False

    def keeping(self):
        return Keeping(timezone.now() if self.is_settled else None, self.is_partial)

    def ended_between(self, start, end):
        self.windows.append((start, end))
        if len(self.windows) == self.fails_at:
            raise Unreachable("It is down.")
        runs = [
            Run(f"{at:%d%H%M}", "ana", {"": 1}, started_at=at - HOUR, ended_at=at, outcome="failed")
            for at in self.ends
            if start <= at <= end
        ]
        return Records(len(runs), runs)


@pytest.fixture
def record():
    return Record()


@pytest.fixture
def read(db, record, time_machine):
    cluster = Cluster.objects.create(name="lab", engine="slurm")

    def read(minutes=0):
        time_machine.move_to(NOW + timedelta(minutes=minutes), tick=False)
        history_windows.read_history(RunLedger(cluster), record, 60, at_once=False)
        return Allocation.objects.count()

    return read


def test_it_goes_back_from_the_present_and_resumes_where_it_failed(record, read):
    record.fails_at = 5
    assert 0 < read() < 24
    assert HistoryCursor.objects.get().problem == "It is down."
    read(0.5)
    assert len(record.windows) == 5

    assert read(1) == 240
    assert record.windows[6][1] == record.windows[4][1]
    assert not HistoryCursor.objects.get().problem


def test_windows_hold_about_as_many_records_as_is_wanted(record, read, monkeypatch):
    monkeypatch.setattr(history_windows, "RECORDS_A_WINDOW", 20)
    assert read() == 240
    assert 15 * HOUR < max(end - start for start, end in record.windows) < 30 * HOUR


def test_records_that_were_held_back_for_hours_are_read_once_they_have_arrived(record, read):
    read()
    record.is_settled = False
    for minutes in (100, 200, 300):
        read(minutes)
    assert record.windows[-1][0] > NOW + 3 * HOUR

    record.ends.append(NOW + HOUR)
    record.is_settled = True
    assert read(301) == 241


def test_what_was_hidden_is_read_once_it_no_longer_is(record, read):
    everything, record.ends, record.is_partial = record.ends, record.ends[::2], True
    assert read() == 120
    record.ends, record.is_partial = everything, False
    assert read(1) == 240


def test_before_it_was_watched_the_cards_that_no_job_held_are_unobserved(record, read):
    for n in range(4):
        Availability.objects.create(
            cluster_name="lab", place=f"card-{n}", state="free", started_at=NOW
        )
    record.since = date(2026, 5, 18)
    read()
    record.since = date(2026, 1, 1)
    read(1)

    whole = capacity_report(Scope(date(2026, 1, 1), date(2026, 5, 20))).total
    assert (whole.allocated.held, whole.unobserved) == (240, 3 * 240)
    assert whole.capacity == pytest.approx(4 * 240 + whole.free)
