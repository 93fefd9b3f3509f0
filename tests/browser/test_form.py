import pytest
from playwright.sync_api import expect

LIST_FILES = "find . -type f | sort"


@pytest.fixture
def project(tmp_path):
    for path in ("train.py", f"données/{'long-' * 25}.csv", ".git/HEAD"):
        file = tmp_path / "project" / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(b"a,b\r\n")
    return tmp_path / "project"


def test_a_typed_command_loses_its_carriage_returns_and_data_keeps_them(tab, project):
    tab.page.goto("/jobs/new/")
    tab.drop(project / "train.py")
    tab.fill(command="echo ok\r\ncat train.py\r\n")
    tab.submit()
    tab.expect_state("succeeded")
    assert tab.download("Download") == b"ok\na,b\r\n"


@pytest.mark.parametrize("how", ["dropped", "chosen"])
def test_a_folder_becomes_the_work_folder_without_its_git_history(tab, project, how):
    tab.page.goto("/jobs/new/")
    if how == "dropped":
        tab.drop(project)
    else:
        tab.page.locator("#pick-folder").set_input_files(project)
    expect(tab.page.locator("#attachments")).to_contain_text("2 files, without .git")
    tab.fill(command=LIST_FILES)
    tab.submit()
    expect(tab.log_lines).to_have_text([f"./données/{'long-' * 25}.csv", "./train.py"])


def test_submitting_during_an_upload_waits_for_it(tab, project):
    held = []
    tab.page.route("**/api/v1/files/", lambda route: held.append(route))
    tab.page.goto("/jobs/new/")
    with tab.page.expect_request("**/api/v1/files/"):
        tab.drop(project / "train.py")
    expect(tab.page.get_by_role("progressbar", name="Uploading train.py")).to_be_visible()
    tab.fill(command=LIST_FILES)
    tab.press("Submit job")
    expect(tab.page.locator("#submit-note")).to_contain_text("when the upload is done")
    held[0].continue_()
    expect(tab.log_lines).to_have_text(["./train.py"])


def test_a_job_that_can_never_fit_is_refused_while_it_is_typed_and_the_form_is_kept(tab, project):
    tab.expected_statuses.add(400)
    tab.page.goto("/jobs/new/")
    tab.drop(project / "train.py")
    tab.fill(command=LIST_FILES, gpus="5")
    expect(tab.page.locator("#outlook .note-error")).to_contain_text("5 GPUs")
    tab.press("Submit job")
    expect(tab.page.locator(".invalid-feedback")).to_contain_text("5 GPUs")
    expect(tab.page.get_by_label("GPUs")).to_be_focused()
    expect(tab.page.get_by_label("Memory")).to_have_css("background-image", "none")
    tab.check_accessibility()
    tab.fill(gpus="1")
    tab.submit()
    expect(tab.log_lines).to_have_text(["./train.py"])


def test_a_malformed_spec_is_explained_and_kept_with_its_files(tab, project):
    tab.expected_statuses.add(400)
    tab.page.goto("/jobs/new/?yaml")
    tab.drop(project / "train.py")
    tab.fill(spec="command: ls\nresources:\n\tgpus: 1")
    tab.press("Submit job")
    expect(tab.page.locator(".invalid-feedback")).to_contain_text("Line 3")
    expect(tab.page.get_by_label("Job spec")).to_have_value("command: ls\nresources:\n\tgpus: 1")
    tab.fill(spec="command: ls")
    tab.submit()
    expect(tab.log_lines).to_have_text(["train.py"])


def test_a_refused_upload_says_why_and_holds_the_job_back(tab, project):
    tab.expected_statuses.add(400)
    (project / "corrupt.zip").write_bytes(b"x" * 100)
    (project / "large.bin").write_bytes(b"x" * (3 << 20))
    problems = {"corrupt.zip": "corrupt.zip", "large.bin": "An upload is at most 2M"}
    tab.page.goto("/jobs/new/")
    tab.fill(command=LIST_FILES)
    tab.drop(project / "train.py")
    for name, problem in problems.items():
        tab.drop(project / name)
        refused = tab.page.locator("#attachments li", has_text=name)
        expect(refused.get_by_role("alert")).to_contain_text(problem)
        tab.press("Submit job")
        expect(tab.page.locator("#submit-note")).to_contain_text("A file did not upload")
        refused.get_by_role("button", name="Remove").click()
    tab.submit()
    expect(tab.log_lines).to_have_text(["./train.py"])


def test_a_message_under_a_field_shows_its_quotes_as_quotes(tab):
    tab.expected_statuses.add(400)
    tab.page.goto("/jobs/new/")
    tab.page.get_by_text("Sweep over values").click()
    tab.fill(command="true", grid="LR=[0.1, 0.01")
    tab.press("Submit job")
    expect(tab.page.locator(".invalid-feedback")).to_contain_text('as in "[1, 2]"')
