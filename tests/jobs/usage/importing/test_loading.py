from datetime import date

import pytest
from click.testing import CliRunner

from jobs.files.uploads import store_file
from jobs.models import Allocation, AuditEntry, HistoryImport
from jobs.usage.importing import loading, uploaded
from jobs.usage.ledger import charging, rollups
from jobs.usage.reports.report import usage_report
from jobs.usage.reports.scope import Scope
from portal.cli import main
from tests.support import shared_data

pytestmark = pytest.mark.database
HEADER = "job,user,gpus,start,end\n"
ROWS = [f"job-{n},owner,2,2026-03-20 10:00,2026-03-20 11:00\n" for n in range(7)]


def report(group_by="user"):
    found = usage_report(Scope(date(2026, 1, 1), date(2026, 12, 31)), group_by)
    return {row.key: round(row.hours.held, 2) for row in found.rows}


@pytest.fixture
def file(tmp_path, owner, monkeypatch):
    monkeypatch.setattr(charging, "BATCH", 3)
    (path := tmp_path / "jobs.csv").write_text(HEADER + "".join(ROWS))
    return path


def run(*arguments):
    return CliRunner().invoke(main, ["import", *map(str, arguments)])


@pytest.mark.variation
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
        loading.load(file, HistoryImport.objects.create(), interrupt)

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


@pytest.mark.parametrize(
    ("wrong", "right", "noticed", "kept"),
    [
        ("onwer", "owner", "Job job-0: `user` was onwer, and is now owner.", 16),
        ("jbo-0", "job-0", "Job jbo-0: `job` was jbo-0, and is now job-0.", 16),
        (",20,", ",2,", "Job job-0: `gpus` was 20, and is now 2.", 34),
    ],
)
@pytest.mark.parametrize("choice", ["replace", "keep"])
def test_a_corrected_row_is_noticed_and_not_counted_twice_unasked(
    file, wrong, right, noticed, kept, choice
):
    corrected = file.read_text()
    file.write_text(HEADER + "".join([ROWS[0].replace(right, wrong), *ROWS[1:]]))
    run(file)
    before = report()
    file.write_text(corrected)

    refused = run(file)

    assert refused.exit_code == 1 and noticed in refused.output and report() == before
    assert run(file, "--corrections", choice).exit_code == run(file).exit_code == 0
    assert sum(report().values()) == (14 if choice == "replace" else kept)
    assert not list(rollups.differences())


@pytest.fixture
def browse(client, admin):
    """Sends a form, lets the worker have its turn, and gives the import's page."""

    def send(page, **form):
        page = client.post(page, form).url
        uploaded.advance(int(page.split("/")[-2]))
        return page, client.get(page).text

    client.force_login(admin)
    return send


def test_a_correction_is_noticed_even_if_both_files_were_checked_first(file, admin, browse):
    right, _ = browse("/settings/imports/", upload=store_file(admin, "right.csv", file).uri)
    typo = file.with_name("typo.csv")
    typo.write_text(HEADER + "".join(ROWS).replace("owner", "Onwer"))
    wrong, text = browse("/settings/imports/", upload=store_file(admin, "wrong.csv", typo).uri)
    assert "Users that match no account: Onwer." in text
    browse(wrong)

    assert "but for one value: 7 rows" in browse(right)[1] and report() == {"Onwer": 14}
    browse(right, corrections="replace")
    assert report() == {"owner": 14}


def test_an_import_is_removed_on_its_page_without_the_jobs_that_were_there(file, browse):
    for rows in (ROWS[:2], ROWS):
        file.write_text(HEADER + "".join(rows))
        run(file)
    file.unlink()
    page = HistoryImport.objects.first().get_absolute_url()

    for _ in range(2):
        assert "Removed." in browse(page, remove="")[1]

    assert report() == {"owner": 4} and not list(rollups.differences())
    assert AuditEntry.objects.filter(by="admin", text="Removed.").count() == 1


def test_an_import_whose_lines_are_not_marked_is_removed_by_its_file(file, admin, browse):
    page, _ = browse("/settings/imports/", upload=store_file(admin, "jobs.csv", file).uri)
    browse(page)
    HistoryImport.objects.update(marks_lines=False)
    Allocation.objects.update(history_import=None)

    browse(page, remove="")

    assert report() == {}
