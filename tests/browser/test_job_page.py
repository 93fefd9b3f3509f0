import re

from playwright.sync_api import expect

from tests.browser.tab import wait_at

MARKUP = "<img src=x onerror=alert(1)>"


def test_cancelling_stops_the_job_and_names_who_did(tab):
    tab.start("sleep 600")
    tab.expect_state("running")
    tab.press("Cancel job")
    tab.expect_state("cancelled")
    expect(tab.page.locator("#summary")).to_contain_text(f"Cancelled by {tab.user}.")


def test_the_page_moves_to_the_last_attempt_and_the_worker_that_failed(tab):
    fail = f"{wait_at('failure-$GPUYARD_ATTEMPT')}; exit 3"
    command = f'echo "$GPUYARD_ATTEMPT $RANK"; [ $RANK = 1 ] || sleep 600; {fail}'
    tab.start(command, workers=2, retries=1)
    expect(tab.log_lines.first).to_have_text("1 0")
    tab.release("failure-1")
    # A refresh between the attempts may already have moved it to worker 1.
    expect(tab.log_lines.first).to_have_text(re.compile(r"^2 [01]\s*$"))
    tab.release("failure-2")
    tab.expect_state("failed")
    expect(tab.page.locator("#summary")).to_contain_text("Worker 1 failed first")
    expect(tab.log_lines.first).to_have_text("2 1")
    tab.page.get_by_label("Attempt").select_option("1")
    expect(tab.log_lines.first).to_have_text("1 1")
    tab.check_accessibility()


def test_markup_in_names_logs_and_files_stays_text(tab, tmp_path):
    (tmp_path / MARKUP).write_text("kept")
    tab.page.goto("/jobs/new/")
    tab.drop(tmp_path / MARKUP)
    expect(tab.page.locator("#attachments .name")).to_have_text(MARKUP)
    tab.fill(name=MARKUP, command='ls; cp ./* "$GPUYARD_OUTPUT_DIR"')
    tab.submit()
    expect(tab.page.get_by_role("heading", level=1)).to_contain_text(MARKUP)
    expect(tab.log_lines).to_have_text([MARKUP])
    assert tab.download(MARKUP) == b"kept"
    tab.page.get_by_label("Search the log").fill("<img")
    expect(tab.page.locator(".match")).to_have_text([MARKUP])
    expect(tab.page.locator("main img")).to_have_count(0)
    tab.follow("Jobs")
    expect(tab.page.locator("#jobs").get_by_role("link")).to_have_text([MARKUP])


def test_a_refresh_keeps_scroll_typed_text_and_selection(tab):
    page = tab.page
    page.set_viewport_size({"width": 1440, "height": 400})
    tab.start(wait_at("end"), name="steady")
    tab.expect_state("running")
    page.get_by_label("Search the log").fill("half a wor")
    page.evaluate("scrollTo({top: 150, behavior: 'instant'})")
    before = page.locator("#summary").element_handle()
    before.wait_for_element_state("hidden")
    expect(page.get_by_label("Search the log")).to_have_value("half a wor")
    expect(page.get_by_label("Search the log")).to_be_focused()
    assert page.evaluate("scrollY") == 150

    page.evaluate("getSelection().selectAllChildren(document.querySelector('h1'))")
    for _ in range(2):  # By the second answer, the first has been dealt with.
        page.wait_for_event("response", lambda response: response.url == page.url)
    assert page.evaluate("getSelection().toString()").startswith("steady")
    page.evaluate("getSelection().removeAllRanges()")
    tab.release("end")
    tab.expect_state("succeeded")


def test_the_list_filters_and_keeps_a_half_typed_search_as_it_refreshes(tab):
    tab.start("false", name="broken")
    tab.expect_state("failed")
    tab.start(wait_at("end"), name="working")
    tab.page.goto("/jobs/")
    tab.page.get_by_label("Search jobs").fill("brok")
    tab.release("end")
    expect(tab.page.get_by_role("row", name="working")).to_contain_text("Succeeded")
    expect(tab.page.get_by_label("Search jobs")).to_have_value("brok")
    tab.page.get_by_label("State").select_option("failed")
    tab.page.wait_for_url("**/jobs/?q=brok&state=failed*")
    expect(tab.page.locator("#jobs").get_by_role("link")).to_have_text(["broken"])
