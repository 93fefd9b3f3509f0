"""Keeps the caches, here and in each user's HDFS home, within their cap."""

from django.conf import settings

from devices.locks import lock
from jobs.engines.yarn import files
from jobs.lifecycle.engines import file_cache, yarn_engine
from jobs.models import Job, JobFile


def trim_local_cache() -> None:
    def needed() -> set[str]:
        return set(JobFile.objects.filter(job__ended_at=None).values_list("digest", flat=True))

    with lock("trim-cache", wait=False) as held:
        if held:
            file_cache().trim(settings.CACHE_MIB << 20, needed)


def trim_hdfs_cache(job: Job) -> None:
    """That of the job's Hadoop user."""
    jobs = Job.objects.filter(cluster=job.cluster, hadoop_user=job.hadoop_user)

    def last_use(digest: str) -> float | None:
        users = jobs.filter(files__digest=digest)
        if users.unfinished().exists():
            return None
        latest = users.order_by("id").last()
        return latest.created_at.timestamp() if latest else 0

    connection = yarn_engine(job.cluster, job.hadoop_user).connection
    files.trim(connection, settings.CACHE_MIB << 20, last_use)
