"""Each page that refreshes itself has all its parts afterwards."""

from playwright.sync_api import expect

from tests.browser.tab import wait_at

POLLERS = "[hx-trigger*='every ']"
# Each of these needs a script to run, or is one that htmx would drop.
PARTS = "script[type='application/json'], .scatterlayer .trace, #ring circle, h1"
LISTEN = """pollers => {
  window.unrefreshed = new Set(pollers);
  const settled = ({ detail }) => unrefreshed.delete(detail.requestConfig?.elt);
  document.addEventListener("htmx:afterSettle", settled);
}"""
LOSS = """echo '{"step": 1, "loss": 1}' > "$GPUYARD_OUTPUT_DIR/metrics.jsonl" """


def stay_through_a_refresh(tab, curves=0):
    page = tab.page
    expect(page.locator(".scatterlayer .trace")).to_have_count(curves)
    parts = page.locator(PARTS).count()
    assert page.locator(POLLERS).count(), page.url
    page.locator(POLLERS).evaluate_all(LISTEN)

    page.clock.fast_forward(15_000)

    # One that was replaced in the meantime has had its refresh.
    page.wait_for_function("() => [...unrefreshed].every(poller => !poller.isConnected)")
    expect(page.locator(PARTS), page.url).to_have_count(parts)
    assert tab.problems == [], page.url


def test_a_refresh_takes_nothing_from_a_page(admin_tab):
    tab, page = admin_tab, admin_tab.page
    page.clock.install()
    tab.is_reusable = False  # The clock stays.
    tab.start(f"{LOSS}; {wait_at('end')}", sweep={"grid": {"LR": ["1"]}, "metric": "loss"})
    job = page.request.get(f"/api/v1/jobs/{tab.jobs[0]}/").json()
    tab.expect_state("running")
    stay_through_a_refresh(tab, curves=1)

    pages = {job["sweep"]["url"]: 0, f"/compare/?job={job['id']}": 1}
    pages |= dict.fromkeys(["/", "/jobs/", "/jobs/new/", "/queue/", "/status/", "/devices/"], 0)
    for path, curves in pages.items():
        page.goto(path)
        stay_through_a_refresh(tab, curves)

    page.locator("h3 a").first.click()
    expect(page.locator("#ring circle")).to_have_count(4)
    stay_through_a_refresh(tab)
    tab.follow("GPU 3")
    stay_through_a_refresh(tab, curves=4)
