"""A real `gpuyard up`, and a client for its API."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import requests

from tests.fork_server import PIPES, TIMEOUT_SECONDS, ForkServer
from tests.prepared import outside_variables, prepared_state
from tests.support import all_processes, free_port, wait_for

GPUYARD = [sys.executable, "-P", "-m", "portal.cli"]
FINAL = ("succeeded", "failed", "cancelled")
PASSWORD = "a long enough password"
HOLD = 'echo holding; until [ -e "$GPUYARD_OUTPUT_DIR/go" ]; do sleep 0.05; done'
API_PAUSE = 0.2  # Between two requests for the same, as each takes a hundredth of a second of CPU.
# Any other variable may be read as Django or a library loads, so it needs a new process.
READ_LATE = {"GPUYARD_TOKEN", "GPUYARD_URL"}


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def submit_form(session, page, action=None, **fields):
    text = session.get(page, timeout=60).text
    fields["csrfmiddlewaretoken"] = re.search(r'csrfmiddlewaretoken" value="(\w+)', text)[1]
    response = session.post(action or page, fields, timeout=60)
    assert response.ok and response.history, response.text
    return response


class Portal:
    def __init__(self, folder, *options, command=GPUYARD, up=None, **variables):
        self.folder = Path(folder)
        self.home = self.folder / "state"
        self.command, self.up = list(command), up or [*command, "up"]
        self.options = options
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        place = {"GPUYARD_HOME": str(self.home), "GPUYARD_URL": self.url}
        self.variables = outside_variables() | place | variables
        self.process = self._fork_server = self._started_with = None

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.stop()
            raise

    def __exit__(self, *error):
        self.stop()
        for runner in self.runners():  # Jobs outlast the portal, but must not outlast the test.
            with suppress(psutil.NoSuchProcess):
                runner.kill()

    def start(self, timeout=180):
        self.folder.mkdir(parents=True, exist_ok=True)
        self._skip_migrating()
        self._skip_compressing()
        self.close_fork_server()  # Redis gets a new password.
        self._started_with = self._settings()
        with (self.folder / "up.log").open("w") as log:
            self.process = self._launch(
                ["--bind", f"127.0.0.1:{self.port}", *self.options],
                env=self.variables,
                cwd=self.folder,
                stderr=log,
                start_new_session=True,
            )
        wait_for(lambda: "Ctrl-C" in self.output or self.process.poll() is not None, timeout, "up")
        assert self.process.poll() is None, self.output
        return self

    def _launch(self, arguments, **how):
        return subprocess.Popen([*self.up, *arguments], stdout=how["stderr"], **how)

    def _skip_migrating(self):
        """It is half of a start. Portals that are started in any other way still do it."""
        if self.up != [*GPUYARD, "up"] or "DATABASE_URL" in self.variables:
            return
        if not self.home.exists():
            shutil.copytree(prepared_state(), self.home)

    def _skip_compressing(self):
        """The libraries' static files, for a state folder that was restored or has no database."""
        if self.up == [*GPUYARD, "up"] and not (self.home / "static" / "plotly").exists():
            self.home.mkdir(mode=0o700, exist_ok=True)
            shutil.copytree(prepared_state() / "static", self.home / "static", dirs_exist_ok=True)

    def close_fork_server(self):
        if self._fork_server:
            self._fork_server.close()
        self._fork_server = None

    def stop(self, number=signal.SIGTERM):
        self.close_fork_server()
        if self.process and self.process.poll() is None:
            os.killpg(self.process.pid, number)
            self.process.wait(90)

    @property
    def output(self):
        return (self.folder / "up.log").read_text()

    @property
    def first_link(self):
        return re.search(r"https?://\S+/join/\S+", self.output)[0]

    def services(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def is_healthy(self):
        try:
            return requests.get(f"{self.url}/healthz", timeout=10).ok
        except requests.RequestException:
            return False

    def service(self, word):
        """The running service whose command line holds `word`."""
        (supervisor,) = psutil.Process(self.process.pid).children()
        for child in supervisor.children():
            with suppress(psutil.NoSuchProcess):
                if word in " ".join(child.cmdline()):
                    return child
        return None

    def attempt_folder(self, job, attempt=1):
        (folder,) = self.home.glob(f"attempts/{job}-*/{attempt}")
        return folder

    def runners(self, job=None):
        folder = self.attempt_folder(job) if job else self.home / "attempts"
        return [
            process
            for process in all_processes("cmdline")
            if (words := process.info["cmdline"] or [])[4:5] == ["local"]
            and Path(words[5]).is_relative_to(folder)
        ]

    def release(self, job):
        """Let a job go on past `HOLD`."""
        (self.attempt_folder(job) / "outputs" / "go").touch()

    def shell(self, code):
        """Run Python with the portal's models, and return what it prints."""
        return self.run("manage", "shell", "-v0", "-c", code).stdout.strip()

    def session(self, name):
        """For the pages: a session signed in through the link that `user add` prints."""
        session = requests.Session()
        link = self.run("user", "add", name).stdout.strip()
        submit_form(session, link, new_password1=PASSWORD, new_password2=PASSWORD)
        return session

    def run(self, *arguments, check=True, stdin=None, **variables):
        arguments = list(map(str, arguments))
        if not {"restore", "migrate"} & set(arguments[:2]):  # These are to meet an empty folder.
            self._skip_migrating()
        if arguments[0] != "up" and variables.keys() <= READ_LATE and (forks := self._forks()):
            done = forks.run(arguments, stdin, variables)
        else:
            done = subprocess.run(
                [*map(str, self.command), *arguments],
                env=self.variables | variables,
                cwd=self.folder,
                input=stdin,
                capture_output=True,
                text=True,
                timeout=TIMEOUT_SECONDS,
            )
        assert not check or done.returncode == 0, done.stderr
        return done

    def _forks(self):
        """While the portal runs, and with the settings that it was started with."""
        is_ours = self.command[-len(GPUYARD) :] == GPUYARD
        if is_ours and self._started_with == self._settings() and self.process.poll() is None:
            self._fork_server = self._fork_server or self._new_fork_server()
            return self._fork_server
        return None

    def _new_fork_server(self):
        command = [*self.command[:-1], "tests.fork_server"]
        return ForkServer(subprocess.Popen(command, env=self.variables, cwd=self.folder, **PIPES))

    def _settings(self):
        file = self.home / "settings.env"
        return dict(self.variables), file.exists() and file.read_bytes()

    def add_user(self, name, *options):
        self.run("user", "add", name, *options)
        return Api(self.url, self.run("token", name).stdout.strip())


class ForkedPortal(Portal):
    """Starts for a third of the CPU. For tests that are not about `up` or its processes."""

    def _launch(self, arguments, **how):
        command = [*self.command[:-1], "tests.forked_up", "up", *arguments]
        return subprocess.Popen(command, **PIPES, **how)

    def _new_fork_server(self):
        return ForkServer(self.process)

    def close_fork_server(self):
        self._fork_server = None  # It ends with the portal.

    def stop(self):
        super().stop()
        if self.process:
            self.process.stdin.close()
            self.process.stdout.close()


class Api:
    def __init__(self, url, token):
        self.url, self.token = url, token

    def request(self, method, route, **options):
        headers = {"Authorization": f"Bearer {self.token}"}
        url = f"{self.url}/api/v1/{route}"
        return requests.request(method, url, headers=headers, timeout=60, **options)

    def get(self, route, **params):
        response = self.request("GET", route, params=params)
        assert response.ok, response.text
        return response

    def upload(self, name, content):
        response = self.request("POST", "files/", files={"file": (name, content)})
        assert response.status_code == 201, response.text
        return response.json()["uri"]

    def submit(self, command, **spec):
        response = self.request("POST", "jobs/", json={"command": command, **spec})
        assert response.status_code == 201, response.text
        return response.json()["id"]

    def job(self, job):
        return self.get(f"jobs/{job}/").json()

    def cancel(self, job):
        assert self.request("POST", f"jobs/{job}/cancel/").ok

    def wait(self, job, *states, timeout=60):
        def reached():
            found = self.job(job)
            if states and found["state"] in FINAL:
                assert found["state"] in states, found
            return found if found["state"] in (states or FINAL) else None

        return wait_for(reached, timeout, f"job {job} to be {states or 'over'}", API_PAUSE)

    def log(self, job, task=0, **params):
        return self.get(f"jobs/{job}/log/", task=task, **params).content.decode()

    def wait_for_log(self, job, text, task=0, timeout=60):
        wait_for(lambda: text in self.log(job, task), timeout, f"{text!r} in the log", API_PAUSE)

    def succeed(self, command, **spec):
        """Run a job that has to succeed, and return its log."""
        job = self.submit(command, **spec)
        found = self.wait(job)
        assert found["state"] == "succeeded", (found["message"], self.log(job))
        return self.log(job)

    def hold(self, before="", after="", **spec):
        """Submit a job, and return once it has reached `HOLD`."""
        job = self.submit(f"{before}\n{HOLD}\n{after}", **spec)
        self.wait_for_log(job, "holding")
        return job

    def output(self, job, path):
        return self.get(f"jobs/{job}/outputs/{path}").content
