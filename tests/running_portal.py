"""A real `gpuyard up`, and a client for its API."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import requests

from tests.support import free_port, wait_for

GPUYARD = [sys.executable, "-P", "-m", "portal.cli"]
FINAL = ("succeeded", "failed", "cancelled")


class Portal:
    def __init__(self, folder, *options, command=GPUYARD, up=None, **variables):
        self.folder = Path(folder)
        self.home = self.folder / "state"
        self.command, self.up = list(command), up or [*command, "up"]
        self.options = options
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("GPUYARD_", "DJANGO_", "DATABASE_URL"))
        }
        self.variables = inherited | {"GPUYARD_HOME": str(self.home), "GPUYARD_URL": self.url}
        self.variables |= variables
        self.process = None

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.stop()
            raise

    def __exit__(self, *error):
        self.stop()

    def start(self, timeout=180):
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / "up.log").open("w") as log:
            self.process = subprocess.Popen(
                [*self.up, "--bind", f"127.0.0.1:{self.port}", *self.options],
                env=self.variables,
                cwd=self.folder,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        wait_for(lambda: "Ctrl-C" in self.output or self.process.poll() is not None, timeout, "up")
        assert self.process.poll() is None, self.output
        return self

    def stop(self, number=signal.SIGTERM):
        if self.process and self.process.poll() is None:
            os.killpg(self.process.pid, number)
            self.process.wait(90)

    @property
    def output(self):
        return (self.folder / "up.log").read_text()

    @property
    def first_link(self):
        return re.search(r"http://\S+/join/\S+", self.output)[0]

    def services(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def run(self, *arguments, check=True, stdin=None, **variables):
        done = subprocess.run(
            [*self.command, *map(str, arguments)],
            env=self.variables | variables,
            cwd=self.folder,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert not check or done.returncode == 0, done.stderr
        return done

    def add_user(self, name, *options):
        self.run("user", "add", name, *options)
        return Api(self.url, self.run("token", name).stdout.strip())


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

        return wait_for(reached, timeout, f"job {job} to be {states or 'over'}")

    def log(self, job, task=0, **params):
        return self.get(f"jobs/{job}/log/", task=task, **params).content.decode()

    def wait_for_log(self, job, text, task=0, timeout=60):
        wait_for(lambda: text in self.log(job, task), timeout, f"{text!r} in the log")

    def output(self, job, path):
        return self.get(f"jobs/{job}/outputs/{path}").content
