"""Submits the ApplicationMaster with toy runners, as the YARN engine does with real ones."""

import json
import secrets
from pathlib import Path
from urllib.parse import quote

from devices.errors import NotFound
from devices.yarn import GPU, ResourceManager, Submission, WebHdfs
from jobs.engines.yarn.appmaster import JAR
from jobs.engines.yarn.appmaster.plan import (
    JAR_NAME,
    PLAN_NAME,
    SECRET_NAME,
    LocalFile,
    Plan,
    TaskPlan,
    master_launch,
)
from jobs.engines.yarn.appmaster.status import STATUS_NAME, Phase, parse_status
from tests.support import wait_for

USER = "alice"
RUNNER = Path(__file__).with_name("toy_runner.py")
COMMAND = "exec python3 -I -S runner.py 1><LOG_DIR>/stdout 2><LOG_DIR>/stderr"
WAIT_SECONDS = 90


def task(behaviour, gpus=0, resources=None, environment=None, **options):
    return TaskPlan(
        memory_mib=128,
        vcores=1,
        resources={GPU: gpus, **(resources or {})},
        environment={"BEHAVIOUR": behaviour, **(environment or {})},
        **options,
    )


class ToyJob:
    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.yarn = ResourceManager(sandbox.resource_manager_url, USER)
        self.hdfs = WebHdfs(sandbox.webhdfs_url, USER)
        self.folder = f"{self.hdfs.home()}/toy jobs 100% é/{secrets.token_hex(4)}"
        self.secret = secrets.token_hex(16)
        self.id = None
        self.hdfs.mkdirs(self.folder)

    def stage(self, name, content, **options):
        file = self.hdfs.create(f"{self.folder}/{name}", content)
        return LocalFile(name, self._uri(file.path), file.size, file.modified_ms, **options)

    def submit(self, *tasks, files=(), command=COMMAND, **timing):
        secret = self.stage(SECRET_NAME, self.secret.encode())
        runner = self.stage("runner.py", RUNNER.read_bytes())
        plan = Plan(self._uri(self.folder), command, tasks, [secret, runner, *files], **timing)
        jar = self.stage(JAR_NAME, JAR.read_bytes())
        self.master_files = [secret, jar, self.stage(PLAN_NAME, plan.render())]
        self.start_master()
        return self

    def start_master(self):
        launch = master_launch()
        self.id = self.yarn.new_application()
        self.yarn.submit(
            Submission(self.id, "toy", launch.command, launch.environment, self.master_files)
        )

    def request_stop(self, grace_seconds):
        marker = json.dumps({"format": 1, "grace_seconds": grace_seconds})
        self.hdfs.replace(f"{self.folder}/stop.json", marker.encode())

    def status(self):
        try:
            return parse_status(self.hdfs.read(f"{self.folder}/{STATUS_NAME}"))
        except NotFound:
            return None

    def await_status(self, condition):
        def check():
            application = self.yarn.application(self.id)
            status = self.status()
            if status and condition(status):
                return status
            assert not application.is_finished, (application.diagnostics, status)

        return wait_for(check, WAIT_SECONDS, "the job's status")

    def await_phase(self, phase):
        return self.await_status(lambda status: status.phase == phase)

    def await_end(self):
        """The last status, once YARN too says that the application is over."""
        wait_for(lambda: self.application().is_finished, WAIT_SECONDS, "the application's end")
        status = self.status()
        assert status and status.phase == Phase.ENDED, self.application().diagnostics
        assert all(container.released_at for container in status.containers)
        return status

    def application(self):
        return self.yarn.application(self.id)

    def notes(self, container):
        """What a runner has printed. From the node's disk, as its API forgets ended jobs."""
        logs = self.sandbox.folder.glob(f"node-*/containers/*/{container.id}/stdout")
        lines = [line for log in logs for line in log.read_text().splitlines()]
        return {key: value for line in lines for key, value in json.loads(line).items()}

    def _uri(self, path):
        return self.sandbox.hdfs_uri + quote(path)
