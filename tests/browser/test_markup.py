"""Markup in every name, log and file stays text, on each page and chart that shows it."""

import json
from urllib.parse import quote

from playwright.sync_api import expect

from tests.jobs.localization.packing import zipped
from tests.support import wait_for

# Breaks out of text and of either kind of attribute. Plotly, too, would draw the link.
TAGS = "<a href=#hit>m<img src=hit onerror=alert(1)>"
MARKUP = f"'\">{TAGS}"
RENDERED = 'a[*|href$="#hit"], [src=hit], [onerror]'
COMMAND = """
cd "$GPUYARD_OUTPUT_DIR"; echo "$METRICS" > metrics.jsonl
echo "$M" > "$M.html"; mkdir "$M"; echo "$M" > "$M/$M.txt"
printf '\\e]8;;#hit\\e\\\\%s\\e]8;;\\e\\\\\\n' "$M"
python -c 'import os; raise ValueError(os.environ["M"])'
"""
HISTORY = f"""
from datetime import UTC, datetime, timedelta
from jobs.usage.ledger.imported import HistoryRow, add_history
start, m = datetime.now(UTC) - timedelta(days=3), {MARKUP!r}
add_history([HistoryRow(m, m, 900, start, start + timedelta(hours=2), m, "failed", m, m)])
"""


def shows_as_text(page, *places, text=MARKUP):
    for place in places or ["main"]:
        expect(page.locator(place).filter(has_text=text).first, page.url).to_be_attached()
    assert page.locator(RENDERED).count() == 0, page.url


def hover(page, selector):
    (target := page.locator(selector).first).scroll_into_view_if_needed()
    box = target.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)


def test_markup_stays_text(admin_tab, portal, tmp_path):
    tab, page = admin_tab, admin_tab.page
    tab.post("/people/", new_team="", name=MARKUP)
    portal.shell(HISTORY)
    (archive := tmp_path / f"{MARKUP}.zip").write_bytes(zipped({f"{MARKUP}.txt": b""}))
    page.goto("/jobs/new/")
    tab.drop(archive)
    shows_as_text(page, "#job-form")

    def uploaded():  # The admin has files from other tests.
        uploads = tab.context.request.get("/api/v1/files/").json()["results"]
        return [each["uri"] for each in uploads if TAGS in each["name"]]

    (upload,) = wait_for(uploaded)
    metrics = "\n".join(json.dumps({"step": step, MARKUP: step}) for step in range(9))
    spec = {
        **dict.fromkeys(("name", "team", "notes"), MARKUP),
        "command": f"{COMMAND}# {MARKUP}",
        "env": {"M": MARKUP, "METRICS": metrics},
        "files": [{"source": upload, "target": MARKUP}],
        "links": {MARKUP: f"http://127.0.0.1/{MARKUP.replace(' ', '/')}"},
        "resources": {"gpus": 1},
    }
    tab.post("/jobs/new/", spec=json.dumps(spec), save="", template=MARKUP)
    sweep = {"grid": {"V": [MARKUP, "plain"]}, "metric": MARKUP, "goal": "min"}
    first = tab.post("/api/v1/jobs/", spec | {"sweep": sweep}).json()
    job, query = first["id"], quote(MARKUP)

    page.goto(f"/jobs/{job}/?file={query}.html")
    tab.expect_state("failed")
    parts = ("h1", "#diagnosis", "#log-lines", "#outputs", "#preview", "#files", "figcaption")
    shows_as_text(page, *parts)
    page.locator("#log-search").fill("onerror")
    shows_as_text(page, "#log-matches")
    page.goto(f"/jobs/{job}/?folder={query}")
    shows_as_text(page, "#outputs")

    page.goto(f"/compare/?job={job}&job={job + 1}")
    shows_as_text(page, "#runs", "figcaption")
    hover(page, ".plot .nsewdrag")
    expect(page.locator(".hoverlayer .hovertext, .hoverlayer .legend").first).to_be_attached()
    shows_as_text(page)

    for group in ("user", "team", "model", "cluster"):
        page.goto(f"/usage/?group_by={group}")
        shows_as_text(page, "#chart .legend", "table")
    page.locator("#chart").evaluate(
        "chart => Plotly.Fx.hover(chart, [{curveNumber: 0, pointNumber: 26}])"
    )
    shows_as_text(page, "#chart .hoverlayer")

    page.goto("/usage/?group_by=team")
    team = page.get_by_role("link", name=MARKUP, exact=True).get_attribute("href")
    device = tab.context.request.get("/api/v1/devices/").json()["results"][0]["id"]
    for action in ("drain", "restore"):
        tab.post(f"/api/v1/devices/{device}/{action}/", {"reason": MARKUP})
    imported = tab.post("/settings/imports/", upload=upload).url
    for address in (
        *("/", "/jobs/", "/jobs/new/", f"/jobs/new/?clone={job}", first["sweep"]["url"]),
        *("/files/", f"/files/{upload.removeprefix('upload://')}/", imported),
        *(team, "/usage/details/", f"/usage/details/?user={query}", "/usage/limits/"),
        *("/people/", "/settings/", "/settings/audit/", "/settings/accounting/"),
        *(f"/devices/{device}/", "/devices/nodes/1/"),
    ):
        page.goto(address)
        shows_as_text(page, text=TAGS)  # A browser sends a " in a file's name as %22.
    for address in ("/jobs/", "/files/", "/devices/"):
        page.goto(f"{address}?q={query}")
        expect(page.locator("[name=q]")).to_have_value(MARKUP)
        assert page.locator(RENDERED).count() == 0
