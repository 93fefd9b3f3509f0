"""Puts in HDFS all that an attempt's containers will need."""

import io
import secrets
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO

import jobs.runner
from devices.errors import NotFound
from devices.yarn import AlreadyExists, FileStatus, LocalFile
from jobs.engines.base import Launch, TaskLaunch
from jobs.engines.yarn.appmaster import JAR
from jobs.engines.yarn.appmaster.plan import JAR_NAME, PLAN_NAME, Plan, TaskPlan
from jobs.engines.yarn.connection import Connection
from jobs.engines.yarn.fit import yarn_name
from jobs.localization.workspace import build_work_folder, remove_tree
from jobs.runner import documents, layout

STAGED = "staged"
RUNNER_NAME = "runner.pyz"
# Time for a container to fetch an image and unpack the job's files; and to save its outputs.
START_SECONDS = 1800
SYNC_SECONDS = 600


def stage(connection: Connection, launch: Launch, scratch: Path, patience_seconds: float) -> None:
    hdfs, root = connection.hdfs, connection.path(launch.folder)

    def put(path: str, content: bytes | IO[bytes]) -> LocalFile:
        return local_file(connection, hdfs.create(f"{root}/{path}", content, overwrite=True))

    hdfs.mkdirs(f"{root}/{STAGED}")
    if launch.previous_folder:
        previous = f"{connection.path(launch.previous_folder)}/{layout.OUTPUTS}"
        with suppress(NotFound, AlreadyExists):
            hdfs.rename(previous, f"{root}/{layout.OUTPUTS}")
    hdfs.mkdirs(f"{root}/{layout.OUTPUTS}")

    place = {
        "webhdfs": connection.webhdfs_urls,
        "user": connection.user,
        "folder": root,
        "scheme": connection.scheme,
    }
    files = [
        put(layout.LAUNCH, documents.encode(launch.for_runner() | {"yarn": place})),
        put(f"{STAGED}/{RUNNER_NAME}", _runner_archive()),
        put(f"{STAGED}/{layout.SECRET}", secrets.token_hex(32).encode()),
    ]
    if launch.files:
        with _work_archive(launch, scratch) as archive:
            files.append(put(f"{STAGED}/{layout.WORK_ARCHIVE}", archive))
    python = "python3" if launch.image else connection.python
    plan = Plan(
        folder=connection.uri(root),
        command=f"exec {python} -I -S {RUNNER_NAME} yarn <LOG_DIR> "
        "1><LOG_DIR>/stdout 2><LOG_DIR>/stderr",
        tasks=[_task_plan(launch, task) for task in launch.tasks],
        files=files,
        patience_seconds=patience_seconds,
        backoff_base_seconds=patience_seconds / 6,
        registration_timeout_seconds=START_SECONDS,
        grace_seconds=launch.grace_seconds,
        sync_seconds=SYNC_SECONDS,
    )
    put(f"{STAGED}/{JAR_NAME}", JAR.read_bytes())
    put(f"{STAGED}/{PLAN_NAME}", plan.render())


def master_files(connection: Connection, folder: str) -> list[LocalFile]:
    staged = connection.hdfs.list(f"{connection.path(folder)}/{STAGED}")
    names = (JAR_NAME, PLAN_NAME, layout.SECRET)
    return [local_file(connection, file) for file in staged if file.name in names]


def local_file(connection: Connection, file: FileStatus) -> LocalFile:
    return LocalFile(file.name, connection.uri(file.path), file.size, file.modified_ms)


def _task_plan(launch: Launch, task: TaskLaunch) -> TaskPlan:
    docker = {
        "YARN_CONTAINER_RUNTIME_TYPE": "docker",
        "YARN_CONTAINER_RUNTIME_DOCKER_IMAGE": launch.image or "",
    }
    return TaskPlan(
        memory_mib=task.memory_mib,
        vcores=int(task.cpus),
        resources={yarn_name(name): count for name, count in task.device_counts.items()},
        node_label=launch.node_label,
        environment=docker if launch.image else {},
        background=task.background,
    )


@cache
def _runner_archive() -> bytes:
    package = Path(jobs.runner.__file__).parent
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("__main__.py", (package / "__main__.py").read_bytes())
        archive.writestr("jobs/__init__.py", "")
        for source in sorted(package.rglob("*.py")):
            archive.writestr(f"jobs/runner/{source.relative_to(package)}", source.read_bytes())
    return content.getvalue()


@contextmanager
def _work_archive(launch: Launch, scratch: Path) -> Iterator[IO[bytes]]:
    """Unpacked and checked here, exactly as for a local job: YARN's own unpacking differs."""
    folder = scratch / f"staging-{launch.folder.replace('/', '-')}"
    try:
        build_work_folder(launch.files, folder / "work", launch.limits)
        with tempfile.TemporaryFile(dir=folder) as file:
            with tarfile.open(fileobj=file, mode="w:gz", compresslevel=1) as archive:
                archive.add(folder / "work", ".", filter=_without_owner)
            file.seek(0)
            yield file
    finally:
        remove_tree(folder)


def _without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member
