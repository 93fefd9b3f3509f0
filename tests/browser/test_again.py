"""The loop of failing, changing and trying again, in the browser alone."""

import re

from playwright.sync_api import expect

from tests.portal.test_packing import write

REPORT = """echo "{\\"step\\": 1, \\"val_loss\\": $LR}" > "$GPUYARD_OUTPUT_DIR/metrics.jsonl" """


def test_a_failed_job_is_cloned_into_a_sweep_whose_best_is_tagged(tab, tmp_path):
    page = tab.page
    (project := tmp_path / "project").mkdir()
    (project / "train.sh").write_text("exit 1")
    page.goto("/jobs/new/")
    tab.drop(project)
    tab.fill(command="bash trian.sh", name="tune")
    tab.submit()
    tab.expect_state("failed")

    tab.follow("Clone")
    expect(page.locator("#attachments .name")).to_have_text(["project.tar"])
    (project / "train.sh").write_text(REPORT)
    tab.drop(project)
    expect(page.locator("#attachments .name")).to_have_text(["project/"])
    tab.press("YAML")
    typed = page.locator("[name=spec]").input_value().replace("trian", "train")
    tab.fill(spec=f"{typed}sweep: {{grid: {{LR: [0.30, 0.10]}}}}")
    tab.press("Form")
    expect(page.locator("[name=grid]")).to_have_value("LR=0.30, 0.10")
    tab.fill(grid="LR=0.30, 0.10, 0.20", parallel="2")
    expect(page.locator("#outlook")).to_contain_text("3 jobs.")
    tab.check_accessibility()
    tab.press("Submit job")

    expect(page.locator(".note-success")).to_contain_text(re.compile("Best: .*LR=0.10"))
    tab.check_accessibility()
    page.locator(".note-success a").click()
    page.get_by_label("Tags").fill("keeper")
    expect(page.locator("#noted")).to_have_text("Saved.")
    page.goto("/jobs/?q=keeper")
    expect(page.locator("#jobs tbody")).to_contain_text("tune LR=0.10")


def test_ticked_jobs_stay_ticked_through_a_refresh_and_are_cancelled_together(tab):
    for _ in range(3):
        tab.start("sleep 600", grace_period="0")
    tab.page.goto("/jobs/")
    tab.page.get_by_label(f"Select job {tab.jobs[0]}", exact=True).check()
    tab.page.get_by_label(f"Select job {tab.jobs[2]}", exact=True).click(modifiers=["Shift"])
    with tab.page.expect_response("**/jobs/"):
        pass
    expect(tab.page.locator("#bulk")).to_contain_text("3 selected")
    tab.check_accessibility()

    tab.press("Cancel")

    expect(tab.page.locator("#jobs .state-cancelled")).to_have_count(3)


def test_a_template_is_saved_from_the_form_and_opened_again(tab):
    page = tab.page
    page.goto("/jobs/new/")
    tab.fill(command="python train.py", gpus="2")
    page.get_by_text("Save as a template").click()
    page.get_by_label("Name of the template").fill("<b>base")
    page.keyboard.press("Enter")
    expect(page.locator("main")).to_contain_text("No job was submitted.")

    page.goto("/jobs/new/")
    tab.follow("<b>base")

    expect(page.locator("[name=gpus]")).to_have_value("2")
    tab.press("Delete <b>base")
    expect(page.get_by_role("link", name="<b>base")).to_have_count(0)


def test_a_fixed_file_and_then_a_fixed_project_take_the_place_of_the_old(tab, tmp_path):
    page, rows = tab.page, tab.page.locator("#attachments li")
    code = {"train.sh": "cat src/model.txt data/set/a.csv; ls -A", "src/model.txt": "old\n"}
    write(tmp_path / "code", code | {".env": "TOKEN=1"})
    write(tmp_path, {"data/set/a.csv": "1\n", "model.txt": "fixed\n"})
    write(tmp_path / "code-v2", code | {"src/model.txt": "newest\n"})
    page.goto("/jobs/new/")
    tab.drop(tmp_path / "data")
    expect(page.get_by_label("goes to")).to_be_visible()
    tab.drop(tmp_path / "code")
    expect(rows.first).to_contain_text("Moved aside")
    expect(rows.last).to_contain_text("could read it: .env")
    tab.fill(command="sh train.sh")
    tab.submit()
    expect(tab.log_lines).to_have_text(["old", "1", "data", "src", "train.sh"])

    tab.follow("Clone")
    page.wait_for_load_state()
    tab.drop(tmp_path / "model.txt")
    expect(page.locator("#file-notes")).to_contain_text("src/model.txt is replaced")
    tab.drop(tmp_path / "code-v2")
    expect(rows.last).to_contain_text("Replaces code.tar, model.txt.")
    tab.press("Keep both")
    page.get_by_label("goes to").last.fill(".")
    expect(page.locator("#file-notes")).to_contain_text("code.tar and code-v2.tar both provide")
    rows.filter(has_text="code.tar").get_by_role("button", name="Remove").click()
    tab.submit()
    expect(tab.log_lines).to_have_text(["newest", "1", "data", "src", "train.sh"])
