"""Nothing that is typed is lost."""

from playwright.sync_api import expect

from tests.browser.tab import PASSWORD


def test_a_draft_outlives_reloads_and_sign_ins_until_it_is_submitted(tab, admin_cookies, tmp_path):
    page = tab.page
    (tmp_path / "train.sh").write_text("echo trained")
    page.goto("/jobs/new/")
    tab.drop(tmp_path / "train.sh")
    expect(page.get_by_label("goes to")).to_be_visible()
    tab.fill(command="sh train.sh")
    page.reload()
    expect(page.locator("#restored")).to_be_visible()
    tab.press("YAML")
    text = f"# Mine.\n{page.locator('[name=spec]').input_value()}"
    tab.fill(spec=text)
    page.reload()
    expect(page.locator("[name=spec]")).to_have_value(text)

    tab.context.clear_cookies(name="gpuyard_session")
    tab.press("Submit job")
    tab.fill(username=tab.user, password=PASSWORD)
    tab.press("Sign in")
    expect(page.locator("[name=spec]")).to_have_value(text)

    own = tab.context.cookies()
    tab.context.add_cookies(admin_cookies)
    page.reload()
    expect(page.locator("[name=spec]")).to_have_value("")
    tab.context.add_cookies(own)
    page.goto("/jobs/new/", wait_until="commit")
    expect(page.locator("[name=spec]")).to_have_value(text)
    page.wait_for_load_state()
    tab.submit()
    expect(tab.log_lines).to_have_text(["trained"])
    assert page.evaluate("Object.keys(sessionStorage).filter(key => /^draft/.test(key))") == []

    tab.post(f"/jobs/{tab.jobs[0]}/notes/", tags="theirs", notes="from another tab")
    tab.fill(tags="what?", notes="mine")
    expect(page.locator("#not-noted")).to_contain_text("from another tab")
    tab.press("Replace with mine")
    expect(page.locator("#noted")).to_have_text("Partly saved.")
    tab.fill(tags="good")
    expect(page.locator("#noted")).to_have_text("Saved.")
    page.reload()
    expect(page.get_by_label("Tags")).to_have_value("good theirs")
    expect(page.get_by_label("Notes")).to_have_value("mine")


def test_a_lost_answer_and_a_double_click_each_make_one_job(tab):
    page, lost = tab.page, []

    def lose_first_answer(route):
        if route.request.method != "POST" or lost:
            return route.fallback()
        lost.append(route.fetch(max_redirects=0).status)
        route.fulfill(status=502)

    def count():
        return len(tab.context.request.get("/api/v1/jobs/?q=only-once").json()["results"])

    tab.expected_statuses.add(502)
    page.goto("/jobs/new/")
    page.route("**/jobs/new/", lose_first_answer)
    tab.fill(command="echo only-once")
    tab.submit()
    assert (lost, count()) == ([204], 1)

    first = page.url
    page.get_by_role("button", name="Rerun").dblclick()
    page.wait_for_url(lambda url: url != first)
    assert count() == 2
