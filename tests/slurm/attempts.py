"""Attempts that a test gives to the engine itself, with no portal."""

import secrets
from dataclasses import dataclass

from jobs.engines.base import Handle, Launch, TaskLaunch
from jobs.engines.slurm.engine import SlurmEngine
from jobs.runner.files.unpacking import Limits
from tests.support import wait_for

SAVES_ON_TERM = "trap 'sleep 1; echo saved; exit 0' TERM; echo ready; sleep 600 & wait"


def task(command, gpus=0, **more):
    counts = {"gpu": gpus} if gpus else {}
    return TaskLaunch("worker", 0, command, 1, 128, device_counts=counts, **more)


def launch_of(*tasks, **more):
    folder = f"{secrets.token_hex(4)}/1"
    return Launch(folder, 1, 1, "attempt", "alice", 1, list(tasks), Limits(100, 100), **more)


@dataclass
class Attempt:
    engine: SlurmEngine
    handle: Handle

    @classmethod
    def start(cls, engine, *tasks, **more):
        engine.prepare(launch := launch_of(*tasks, **more))
        return cls(engine, engine.start(launch))

    @property
    def id(self):
        return self.handle.application

    def log(self, index=0):
        folder = self.engine.folder(self.handle.folder)
        return b"".join(folder.read_log(index, 0, folder.log_size(index))).decode()

    def ready(self):
        tasks = range(self.handle.tasks)
        wait_for(lambda: all("ready" in self.log(index) for index in tasks), 60, "its start")
        return self

    def end(self, timeout=90):
        def ended():
            return (seen := self.engine.observe(self.handle)).phase == "ended" and seen

        return wait_for(ended, timeout, "its end")
