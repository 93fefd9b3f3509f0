from playwright.sync_api import expect

from tests.browser.tab import wait_at

OUT = '"$GPUYARD_OUTPUT_DIR"'
SVG = '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9" onload="alert(1)"/>'


def losses(first, last):
    line = '{"step": &, "loss": &, "lr": 1}'
    return f"""seq {first} {last} | sed 's/.*/{line}/' >> {OUT}/metrics.jsonl"""


def test_a_failures_line_leads_into_the_log_and_outputs_are_previewed(tab):
    save = f"mkdir {OUT}/plots; echo '{SVG}' > {OUT}/plots/a.svg"
    tab.start(f"{save}; seq 500; python -c 'import tourch' || (seq 99000; exit 1)")
    page, error = tab.page, "ModuleNotFoundError: No module named 'tourch'"
    expect(page.locator("#diagnosis h2")).to_have_text("The Python module tourch is missing.")
    page.get_by_role("link", name=error).press("Enter")
    expect(page.locator("#log-lines .found")).to_have_text(error)
    expect(page.locator("#log-lines .found")).to_be_in_viewport()

    page.get_by_role("link", name="plots/").press("Enter")
    expect(page.get_by_role("link", name="All outputs")).to_be_focused()
    tab.follow("Preview a.svg")
    page.reload()
    expect(page.locator("#preview img")).to_have_js_property("naturalWidth", 9)
    expect(page.locator("#log-lines .found")).to_have_text(error)
    tab.check_accessibility()


def test_live_curves_keep_zoom_and_typed_text_and_can_be_compared(tab):
    tab.start("true", env={"LR": "1"})
    tab.start(f"{losses(1, 50)}; {wait_at('more')}; {losses(51, 90)}", name="<b>x", env={"LR": "2"})
    page, plot = tab.page, tab.page.locator(".plot")
    expect(plot).to_have_count(2)
    page.get_by_label("Filter metrics").fill("los")
    expect(plot).to_have_count(1)
    plot.locator(".nsewdrag").first.drag_to(
        plot, source_position={"x": 60, "y": 30}, target_position={"x": 260, "y": 120}, force=True
    )
    expect(page.get_by_role("button", name="Reset zoom")).to_be_visible()
    zoom = plot.evaluate("plot => plot.layout.xaxis.range")
    tab.release("more")
    expect(page.locator("figcaption")).to_contain_text("last 90")
    assert plot.evaluate("plot => plot.layout.xaxis.range") == zoom
    expect(page.get_by_label("Filter metrics")).to_have_value("los")

    tab.follow("Compare")
    page.get_by_label("Numbers of jobs to add").fill(f"#{tab.jobs[0]}")
    tab.press("Add")
    cells = page.locator("#runs tbody tr").first.locator("td")
    expect(cells).to_contain_text(["<b>x", "2", "90"])
    expect(page.locator("#runs tbody tr")).to_have_count(2)
    tab.check_accessibility()
