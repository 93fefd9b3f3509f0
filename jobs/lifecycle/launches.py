"""From database rows to the plain values that engines take."""

from collections import defaultdict
from functools import cache, lru_cache

from django.conf import settings

from devices.models import Cluster, Device
from devices.yarn.addresses import parse_addresses
from jobs.engines.base import Engine, Handle, Launch, TaskLaunch
from jobs.engines.local.bubblewrap import Confinement, Unconfined, find_confinement
from jobs.engines.local.engine import LocalEngine
from jobs.engines.yarn.connection import Connection
from jobs.engines.yarn.engine import YarnEngine
from jobs.lifecycle.device_access import access_to
from jobs.localization.unpacking import Limits
from jobs.localization.workspace import Entry
from jobs.models import Attempt, Job, Task, Upload, Variable
from jobs.spec import FileEntry, TaskSpec


@cache
def local_confinement() -> Confinement | Unconfined:
    try:
        return find_confinement(settings.HOME, settings.TASK_UID)
    except Unconfined as why:
        return why


def local_engine() -> LocalEngine:
    confinement = local_confinement()
    return LocalEngine(settings.HOME, confinement if isinstance(confinement, Confinement) else None)


def engine_for(job: Job) -> Engine:
    return yarn_engine(job.cluster, job.hadoop_user) if job.cluster.is_yarn else local_engine()


def yarn_engine(cluster: Cluster, hadoop_user: str) -> YarnEngine:
    connection = _kept_connection(
        tuple(parse_addresses(cluster.yarn_urls)),
        tuple(parse_addresses(cluster.webhdfs_urls)),
        hadoop_user,
        cluster.default_fs,
        cluster.python,
        cluster.classpath,
    )
    return YarnEngine(
        connection,
        scratch=settings.FILE_UPLOAD_TEMP_DIR,
        is_node=lambda address: cluster.nodes.filter(address=address).exists(),
        patience_seconds=cluster.patience_seconds,
    )


# A connection remembers the user's home, and which of several daemons is the active one.
_kept_connection = lru_cache(maxsize=1000)(Connection)


def handle_of(attempt: Attempt) -> Handle:
    return Handle(attempt.folder, attempt.tasks.count(), attempt.application)


def launch_of(job: Job, attempt: Attempt) -> Launch:
    spec = job.parsed_spec
    previous = job.attempts.filter(number=attempt.number - 1).first()
    tasks = zip(spec.tasks(), attempt.tasks.all(), strict=True)
    return Launch(
        folder=attempt.folder,
        previous_folder=previous.folder if previous else None,
        job_id=job.pk,
        attempt=attempt.number,
        name=job.name,
        user=job.hadoop_user or job.owner.username,
        user_id=job.owner_id,
        tasks=[_task_launch(*pair) for pair in tasks],
        limits=Limits(settings.MAX_UNPACKED_MIB, settings.MAX_ARCHIVE_FILES),
        files=[file_entry(entry, upload) for entry, upload in files_of(job)],
        variables=dict(Variable.objects.values_list("name", "value")) | spec.env,
        environment=job.environment_path or None,
        time_limit_seconds=spec.time_limit,
        grace_seconds=spec.grace_period,
        queue=spec.queue or job.cluster.default_queue,
        priority=spec.priority,
        node_label=spec.node_label,
        image=spec.image,
    )


def files_of(job: Job) -> list[tuple[FileEntry, Upload]]:
    pairs = ((entry, Upload.objects.at(entry.source)) for entry in job.parsed_spec.files)
    return [(entry, upload) for entry, upload in pairs if upload]


def file_entry(entry: FileEntry, upload: Upload) -> Entry:
    return Entry(upload.path, upload.name, entry.target, entry.writable, entry.unpack)


def _task_launch(spec: TaskSpec, task: Task) -> TaskLaunch:
    devices = Device.objects.filter(uuid__in=task.devices)
    uuids = defaultdict(list)
    for device in devices:
        uuids[device.resource].append(device.uuid)
    access = access_to(list(devices))
    return TaskLaunch(
        role=spec.role,
        rank=spec.rank,
        command=spec.command,
        cpus=task.cpus,
        memory_mib=task.memory_mib,
        background=spec.background,
        device_counts=spec.resources.device_counts,
        devices=dict(uuids),
        device_files=access.files,
        device_mounts=access.mounts,
        device_variables=access.variables,
    )
