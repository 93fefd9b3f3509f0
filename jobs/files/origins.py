"""Resolves the sources that only the portal knows: uploads, server folders, jobs and clusters."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from django.contrib.auth.models import User

from devices.models import Cluster
from jobs.lifecycle.engines import task_uid, why_out_of_reach
from jobs.localization.archives import LocalizationError
from jobs.localization.sources import git
from jobs.localization.sources.server import permits
from jobs.models import Job, ServerFolder, Team, Upload

KINDS = {
    "upload": "upload",
    "hdfs": "hdfs",
    "job": "job",
    "file": "server",
    "http": "http",
    "https": "http",
    "s3": "s3",
    "s3a": "s3",
}
CHOICES = "upload://, hdfs://, http(s)://, s3://, git+https://, job:// or a listed server folder"


def kind_of(source: str) -> str:
    if source.startswith("/"):
        return "server"
    if git.is_git(source):
        return "git"
    scheme, is_address, _ = source.partition("://")
    if not is_address:
        raise LocalizationError(
            f"{source} is a path on your own machine. Drop it on the form, or use `gpuyard "
            "submit`, which uploads it."
        )
    if scheme.lower() not in KINDS:
        raise LocalizationError(f"gpuyard cannot read {scheme}:// sources. Use {CHOICES}.")
    return KINDS[scheme.lower()]


def upload_at(source: str, owner: User) -> Upload:
    if upload := Upload.objects.visible_to(owner).at(source):
        return upload
    raise LocalizationError(f"There is no {source} that you may use. Upload the file again.")


@dataclass(frozen=True)
class ServerPath:
    path: Path
    groups: set[int]
    team_may_write: bool


def server_path(source: str, owner: User, team: Team | None) -> ServerPath:
    typed = source if source.startswith("/") else unquote(source.partition("://")[2])
    path = Path(os.path.realpath(typed.removeprefix("localhost"))) if "\0" not in typed else Path()
    visible = ServerFolder.objects.visible_to(owner)
    # The innermost decides, so that a private folder may lie within one that is open to all.
    around = [folder for folder in ServerFolder.objects.all() if path.is_relative_to(folder.path)]
    folder = max(around, key=lambda folder: len(folder.path), default=None)
    if not folder or folder not in visible:
        listed = ", ".join(map(str, visible)) or "none"
        raise LocalizationError(
            f"{typed} is not within a server folder that you may use. Yours: {listed}. "
            "If it is on your own machine, upload it."
        )
    for inner in ServerFolder.objects.exclude(pk__in=visible):
        if Path(inner.path).is_relative_to(path):
            raise LocalizationError(f"{typed} holds a folder of another team. Choose a part of it.")
    if not os.path.exists(path):
        raise LocalizationError(f"There is no {typed} on the server.")
    groups = {os.stat(folder.path).st_gid} - {0}
    for parent in (parent for parent in path.parents if parent.is_relative_to(folder.path)):
        if not permits(parent.stat(), os.X_OK, task_uid(), groups):
            raise LocalizationError(f"Jobs may not enter {parent}.")
    within = [inner for inner in visible if Path(inner.path).is_relative_to(path)]
    may_write = all(team in each.writers.all() for each in (folder, *within))
    return ServerPath(path, groups, may_write)


def earlier_job(source: str, owner: User, after: Collection[int] = ()) -> tuple[Job, str]:
    """The job, and a path within its outputs. Those in `after` will have ended in time."""
    match = re.fullmatch(r"job://(\d{1,18})(?:/+(.*?))?/*", source, re.IGNORECASE | re.DOTALL)
    if not match:
        raise LocalizationError("Write job://12 for a job's outputs, or job://12/model.pt for one.")
    job = Job.objects.visible_to(owner).filter(pk=match[1]).first()
    if not job or job.cluster.is_simulated:
        raise LocalizationError(f"There is no job {match[1]} whose outputs you may use.")
    if why := job.outputs_removed or why_out_of_reach(job.cluster):
        raise LocalizationError(f"Job {job.pk} cannot be used. {why}")
    if not job.ended_at and job.pk not in after:
        raise LocalizationError(
            f"Job {job.pk} has not ended, so its outputs may still change. "
            f"To wait for it, add `after: {job.pk}`."
        )
    return job, match[2] or ""


def hdfs_clusters(own: Cluster) -> list[Cluster]:
    """Those that an hdfs:// source could mean, the likeliest first."""
    clusters = Cluster.objects.in_service().filter(engine=Cluster.Engine.YARN)
    clusters = clusters.exclude(webhdfs_urls="")
    if not clusters:
        raise LocalizationError("No cluster with HDFS is connected. Ask an admin to add one.")
    return sorted(clusters, key=lambda cluster: (cluster != own, not cluster.is_default))


def is_named_by(authority: str, cluster: Cluster, root_uri: str) -> bool:
    names = {cluster.name.lower()}
    for address in map(urlsplit, [root_uri, *cluster.webhdfs_urls.split(",")]):
        names |= {address.netloc.lower(), address.hostname or ""}
    host, _, port = authority.rpartition(":")
    return authority in names or (host in names and port == str(urlsplit(root_uri).port or 8020))
