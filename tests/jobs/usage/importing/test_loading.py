from datetime import date

import pytest
from click.testing import CliRunner

from jobs.models import Allocation, AuditEntry, HistoryImport
from jobs.uploads import store_file
from jobs.usage import rollups
from jobs.usage.importing import loading, uploaded
from jobs.usage.report import usage_report
from jobs.usage.scope import Scope
from portal.cli import main
from tests.support import shared_data

HEADER = "job,user,gpus,start,end\n"
ROWS = [f"job-{n},owner,2,2026-03-20 10:00,2026-03-20 11:00\n" for n in range(7)]


def report(group_by="user"):
    found = usage_report(Scope(date(2026, 1, 1), date(2026, 12, 31)), group_by)
    return {row.key: round(row.hours.held, 2) for row in found.rows}


@pytest.fixture
def file(tmp_path, owner, monkeypatch):
    monkeypatch.setattr(loading, "BATCH", 3)
    (path := tmp_path / "jobs.csv").write_text(HEADER + "".join(ROWS))
    return path


def run(*arguments):
    return CliRunner().invoke(main, ["import", *map(str, arguments)])


def test_the_helios_trace_adds_up_to_its_published_hours(db):
    result = run(shared_data("history/helios_15k.csv"))

    assert "15,000 jobs and 358,607.77 GPU-hours" in result.output
    expected = {"succeeded": 200_367.76, "cancelled": 115_484.74, "failed": 42_755.27}
    assert report("state") == expected


def test_importing_again_or_an_overlapping_file_adds_only_what_is_new(file):
    assert "Imported 7 jobs" in run(file).output
    assert "Imported 0 jobs" in run(file).output
    same_in_utc = "JOB;USER;GPUS;START;END\njob-0;Owner;2;2026-03-20T09:00:17Z;2026-03-20T10:00Z\n"
    file.write_text(same_in_utc + ROWS[0].replace("job-0", "other").replace(",", ";"))

    assert "Imported 1 job." in run(file).output
    assert report("team") == {"vision": 16}


def test_rows_that_are_alike_each_count_once(file):
    file.write_text(HEADER + ROWS[0] * 5)
    assert "and counted too: 4 rows" in run(file).output
    run(file)
    assert report() == {"owner": 10}


def test_a_bad_last_row_or_a_dry_run_changes_nothing(file):
    assert run(file, "--dry-run").exit_code == 0
    file.write_text(file.read_text() + "Total,,14,,\n")

    result = run(file)

    assert result.exit_code == 1 and "Line 9: `user` is empty." in result.output
    assert not Allocation.objects.exists()


def test_an_interrupted_import_is_completed_by_running_it_again(file):
    def interrupt(count):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        loading.load(file, None, interrupt)

    assert "Imported 4 jobs" in run(file).output
    assert report() == {"owner": 14} and not list(rollups.differences())


def test_a_file_can_be_taken_out_again(file):
    run(file)
    file.write_text(HEADER + "".join(ROWS[:4]))

    assert "Removed 4 jobs" in run(file, "--remove").output
    assert report() == {"owner": 6} and not list(rollups.differences())
    assert AuditEntry.objects.first().text == "Removed 4 jobs."


def test_an_upload_is_loaded_only_once_an_admin_has_seen_its_preview(file, admin, lead, client):
    uri = store_file(admin, "jobs.csv", file).uri
    client.force_login(admin)
    page = client.post("/settings/imports/", {"upload": uri}).url
    client.post(page)  # Too early.
    begun = HistoryImport.objects.get()
    for _ in range(2):
        uploaded.advance(begun.pk)
    assert "Import 7 jobs" in client.get(page).text and not report()

    client.force_login(lead)
    assert client.post(page).status_code == client.get("/settings/imports/").status_code == 403
    client.force_login(admin)
    client.post(page)
    uploaded.advance(begun.pk)

    assert "See the report" in client.get(page).text and report() == {"owner": 14}
