"""Submits and cancels jobs on a real portal, while its services are killed."""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from itertools import count, islice

import psutil
import requests

from tests.faults.audit import Audit, all_jobs, processes_of_jobs
from tests.faults.servers import Postgres, Redis, tell_redis
from tests.faults.workload import GPUS, KINDS, spec_of
from tests.portal.servers import private_redis_url
from tests.running_portal import FINAL, Portal
from tests.support import wait_for

# Submission waits for the job this far back. So faults always meet jobs at every stage, and a
# portal that does not get over one by itself is not rescued by the next.
WINDOW = 12
RECOVERY_SECONDS = 120
SERVICES = {"web": "gunicorn", "fast worker": "-Q fast", "slow worker": "-Q slow", "beat": " beat "}


def shuffled_rounds(chance, things):
    """Each comes once before any comes again, so that a short storm has them all."""
    for _ in count():
        yield from chance.sample(list(things), len(things))


class Storm:
    """The seed fixes the jobs, the cancels and the faults, but not how processes interleave."""

    def __init__(self, folder, seed, *, embedded=False, processes=1, say=print):
        self.folder, self.embedded, self.say = folder, embedded, say
        self.processes = str(processes)
        self.chance = random.Random(seed)
        self.accepted, self.cancelled, self.struck = {}, set(), Counter()

    def run(self, jobs, faults):
        """Return the audit's findings."""
        with ExitStack() as stack:
            self._set_up(stack)
            try:
                self._blow(jobs, faults)
                self._settle()
                stalled = []
            except AssertionError as error:
                stalled = [f"recovery: {error}"]
            audit = Audit(self.portal, self.users[0], self.accepted, self.cancelled)
            attempts = [attempt for job in audit.jobs.values() for attempt in job["attempts"]]
            ends = Counter(attempt["reason"] or "succeeded" for attempt in attempts)
            self.say(f"{len(audit.jobs)} jobs, {len(attempts)} attempts: {dict(ends)}")
            self.say(f"{self.struck.total()} faults: {dict(self.struck)}")
            return stalled + audit.findings()

    def _set_up(self, stack):
        self.faults = {f"kill {name}": partial(self._kill, word) for name, word in SERVICES.items()}
        settings = {"GPUYARD_SIMULATED_GPUS": str(GPUS), "GPUYARD_LOCAL_CPUS": "6"}
        settings |= {f"GPUYARD_{kind}_PROCESSES": self.processes for kind in ("WEB", "WORKER")}
        if self.embedded:
            self.faults["kill Redis"] = partial(self._kill, "redis-server")
        else:
            postgres = stack.enter_context(Postgres())
            redis = stack.enter_context(Redis(self.folder))
            settings |= {"DATABASE_URL": postgres.url, "REDIS_URL": redis.url}
            self.faults["kill Redis"] = lambda: (redis.kill(), time.sleep(1), redis.start())
            self.faults["restart PostgreSQL"] = partial(postgres.restart, "fast")
            self.faults["crash PostgreSQL"] = partial(postgres.restart, "immediate")
        self.faults["empty Redis"] = lambda: tell_redis(
            settings.get("REDIS_URL") or private_redis_url(self.portal), "FLUSHALL"
        )
        self.portal = Portal(self.folder, **settings)
        stack.callback(self._kill_what_is_left)
        stack.enter_context(self.portal)
        self.users = [self.portal.add_user("ada", "--admin"), self.portal.add_user("bob")]
        self.uploads = {user: user.upload("nap.txt", b"0.1") for user in self.users}

    def _blow(self, jobs, faults):
        chance, errands = self.chance, []
        moments = Counter(chance.choices(range(1, jobs), k=faults))
        names = shuffled_rounds(chance, self.faults)
        with ThreadPoolExecutor(1) as striker, ThreadPoolExecutor(WINDOW) as canceller:
            for step, kind in enumerate(islice(shuffled_rounds(chance, KINDS), jobs)):
                for name in islice(names, moments[step]):
                    errands.append(striker.submit(self._strike, name, step, chance.random() / 2))
                job = self._submit(kind, chance.choice(self.users))
                if chance.random() < KINDS[kind].cancelled:
                    errands.append(canceller.submit(self._cancel, job, 6 * chance.random() ** 2))
                if step >= WINDOW:
                    self._wait_for_end(list(self.accepted)[step - WINDOW])
        for errand in errands:
            errand.result()

    def _submit(self, kind, user):
        spec = spec_of(kind, self.chance, str(self.folder), self.uploads[user])
        self.accepted[job := self._answer(user, "POST", "jobs/", json=spec)["id"]] = kind
        if kind == "endless":  # A twin from a try that got no answer would keep its GPUs for ever.
            for other in self._answer(user, "GET", "jobs/")["results"]:
                if other["name"] == kind and other["id"] not in self.accepted:
                    self._cancel(other["id"])
        return job

    def _strike(self, name, step, delay):
        time.sleep(delay)
        self.say(f"At job {step + 1}: {name}")
        self.faults[name]()
        self.struck[name] += 1

    def _kill(self, word):
        service = wait_for(lambda: self.portal.service(word), RECOVERY_SECONDS, word)
        # gunicorn serves from a child. Runners, a worker's children for a moment, are no services.
        for process in [service, *(service.children() if word == SERVICES["web"] else [])]:
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def _answer(self, user, method, route, **options):
        """Ask until there is one. A submission that got none may have made a job all the same."""

        def answer():
            with suppress(requests.RequestException):
                response = user.request(method, route, **options)
                if response.status_code != 503:
                    assert response.ok, f"{method} {route} gave {response.status_code}"
                    return response.json()

        return wait_for(answer, RECOVERY_SECONDS, f"an answer to {method} {route}")

    def _cancel(self, job, delay=0):
        time.sleep(delay)
        self.cancelled.add(job)
        self._answer(self.users[0], "POST", f"jobs/{job}/cancel/")

    def _wait_for_end(self, job):
        def has_ended():
            return self._answer(self.users[0], "GET", f"jobs/{job}/")["state"] in FINAL

        wait_for(has_ended, RECOVERY_SECONDS, f"job {job} to end")

    def _settle(self):
        wait_for(self.portal.is_healthy, RECOVERY_SECONDS, "/healthz")
        for job in all_jobs(self.users[0]):
            if job["state"] not in FINAL:
                self._wait_for_end(job["id"])
        scratch = partial(self.portal.home.glob, "attempts/*/*/tasks/*/scratch")
        wait_for(lambda: not any(scratch()), RECOVERY_SECONDS, "work folders to be removed")

    def _kill_what_is_left(self):
        for process in processes_of_jobs(self.portal):
            with suppress(psutil.NoSuchProcess):
                process.kill()
