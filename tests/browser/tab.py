"""One person's browser. It fails its test on a console error or a request to anywhere else."""

import re
from functools import cached_property
from pathlib import Path

from axe_playwright_python.base import AxeResults
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.support import wait_for

PASSWORD = "two-spirals-apart"
DESKTOP = {"width": 1440, "height": 900}
COLOUR_RULES = ["color-contrast", "link-in-text-block"]
RUN_AXE = """async rules => {
  const { violations } = await axe.run({ resultTypes: ["violations"], ...rules });
  return { violations };
}"""


def wait_at(gate):
    """A line for a job's command, which holds it there until `Tab.release`."""
    marker = f'"$GPUYARD_OUTPUT_DIR/at-{gate}"'
    return f"touch {marker}; while [ -e {marker} ]; do sleep 0.1; done"


class Tab:
    def __init__(self, chromium, portal):
        self.portal, self.is_reusable = portal, True
        self._forget()
        self.context = chromium.new_context(
            base_url=portal.url, viewport=DESKTOP, reduced_motion="reduce"
        )
        self.context.set_default_timeout(60_000)
        self.context.on("request", self._requested)

    def _forget(self):
        self.addresses = [self.portal.url]
        self.problems, self.expected_statuses, self.jobs = [], set(), []

    @cached_property
    def page(self):
        page = self.context.new_page()
        page.on("console", self._heard)
        page.on("pageerror", lambda error: self.problems.append(str(error)))
        page.on("dialog", self._asked)
        return page

    def _requested(self, request):
        if not request.url.removeprefix("blob:").startswith(tuple(f"{a}/" for a in self.addresses)):
            self.problems.append(f"A request to {request.url}")

    def _heard(self, message):
        # Chromium logs every refusal as an error, also one that a test is asking for.
        expected = any(f"status of {status} " in message.text for status in self.expected_statuses)
        # So does htmx when a newer request replaces a slow one. A failure has its own line.
        expected = expected or message.text.startswith(("htmx:sendAbort", "htmx:afterRequest"))
        if message.type == "error" and not expected:
            self.problems.append(f"{message.text} at {message.location['url']}")

    def _asked(self, dialog):
        if dialog.type != "confirm":
            self.problems.append(f"A dialog: {dialog.message}")
        dialog.accept()

    def close(self, spare=None):
        """Given a list, it is emptied and put there instead, if it can serve another test."""
        # Jobs outlive the portal, so a failed test must not leave one waiting for ever.
        for job in self.jobs:
            self.post(f"/api/v1/jobs/{job}/cancel/")
        problems = list(self.problems)
        if spare is None or problems or not self.is_reusable or self.page.is_closed():
            self.context.close()
        else:
            self._empty()
            spare.append(self)
        assert not problems, problems

    def _empty(self):
        self.page.unroute_all(behavior="ignoreErrors")
        self.page.goto("/static/gpuyard/logo.svg")  # Another site would get another process.
        self.page.evaluate("localStorage.clear(); sessionStorage.clear()")
        self.page.mouse.move(0, 0)
        self.page.set_viewport_size(DESKTOP)
        self.context.clear_cookies()
        self._forget()

    def post(self, path, data=None, **form):
        cookies = {cookie["name"]: cookie["value"] for cookie in self.context.cookies()}
        headers = {"X-CSRFToken": cookies["gpuyard_csrf"]}
        response = self.context.request.post(path, data=data, form=form or None, headers=headers)
        assert response.ok, response.text()
        return response

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def follow(self, name):
        self.page.get_by_role("link", name=name, exact=True).click()

    def fill(self, **values):
        for name, value in values.items():
            self.page.locator(f"[name={name}]").fill(value)

    def sign_up(self, name):
        self.fill(username=name, password1=PASSWORD, password2=PASSWORD)
        self.press("Create account")
        self.page.wait_for_url(lambda url: "/join/" not in url)

    def drop(self, *paths):
        """As from a file manager: a scripted event could not carry a folder."""
        box = self.page.locator("#drop").bounding_box()
        data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
        session = self.context.new_cdp_session(self.page)
        for step in ("dragEnter", "dragOver", "drop"):
            event = {"type": step, "x": box["x"] + 20, "y": box["y"] + 20, "data": data}
            session.send("Input.dispatchDragEvent", event)

    def submit(self):
        self.press("Submit job")
        self.page.wait_for_url(re.compile(r"/jobs/\d+/$"))
        self.jobs.append(self.page.url.split("/")[-2])

    def start(self, command, **spec):
        """Submit a job through the API, and open its page."""
        self.jobs.append(self.post("/api/v1/jobs/", {"command": command, **spec}).json()["id"])
        self.page.goto(f"/jobs/{self.jobs[-1]}/")

    def release(self, gate):
        """Let the latest job go past `wait_at(gate)`."""
        pattern = f"{self.jobs[-1]}-*/**/at-{gate}"
        marker = wait_for(lambda: next(self.portal.home.rglob(pattern), None), 60, gate)
        marker.unlink()

    def expect_state(self, state):
        expect(self.page.locator("#summary")).to_have_attribute("data-state", state)

    @property
    def log_lines(self):
        return self.page.locator("#log-lines > div")

    def download(self, name):
        with self.page.expect_download() as started:
            link = self.page.get_by_role("link", name=name, exact=True)
            link.and_(self.page.locator("[download]")).click()
        return Path(started.value.path()).read_bytes()

    def check_accessibility(self):
        """In both themes, and with nothing sticking out of a phone's screen."""
        self.page.add_style_tag(content="* { transition: none !important }")
        if not self.page.evaluate("'axe' in window"):
            self.page.evaluate(Axe().axe_script)
        # A theme changes only colours, so the other rules need to run in just one.
        for theme, rules in {"dark": {"runOnly": COLOUR_RULES}, "light": {}}.items():
            self.page.evaluate("theme => document.documentElement.dataset.bsTheme = theme", theme)
            results = AxeResults(self.page.evaluate(RUN_AXE, rules))
            assert not results.violations_count, f"{theme}: {results.generate_report()}"
        self.page.set_viewport_size({"width": 390, "height": 800})
        assert self.page.evaluate("document.documentElement.scrollWidth") <= 390, self.page.url
        self.page.set_viewport_size(DESKTOP)
