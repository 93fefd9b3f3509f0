from playwright.sync_api import expect

from tests.browser.tab import wait_at


def test_a_job_is_told_why_it_waits_before_and_after_it_is_submitted(tab, admin_tab):
    tab.start(wait_at("end"), resources={"gpus": 2}, time_limit="2h")
    tab.expect_state("running")
    tab.page.goto("/jobs/new/")
    tab.fill(command="true", gpus="4", name="large")
    advice = "With 2 GPUs it would start now."
    expect(tab.page.locator("#outlook")).to_contain_text(advice)

    tab.submit()
    expect(tab.page.locator("#summary")).to_contain_text(advice)
    expect(tab.page.locator("#priority")).to_have_count(0)

    admin_tab.page.goto(tab.page.url)
    admin_tab.fill(priority="7")
    with admin_tab.page.expect_response(tab.page.url):  # A refresh keeps what is typed.
        pass
    admin_tab.press("Set")
    expect(admin_tab.page.locator("#summary")).to_contain_text("priority 7")
    admin_tab.check_accessibility()

    tab.follow("See the queue")
    expect(tab.page.locator(".span-reserved")).to_be_visible()
    expect(tab.page.locator("#queue")).to_contain_text("Reserved from")
    tab.check_accessibility()
