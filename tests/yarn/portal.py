"""A real portal whose default cluster is the sandbox."""

from contextlib import contextmanager

import pytest

from jobs.engines.fit import GPU
from jobs.engines.yarn.connection import Connection
from tests.running_portal import ForkedPortal
from tests.support import require, wait_for

PATIENCE_SECONDS = 8
SMALL = {"cpus": 1, "memory": "256M"}


@contextmanager
def connected_portal(sandbox, folder):
    require("redis-server")
    portal = ForkedPortal(folder)
    portal.folder.mkdir(exist_ok=True)
    portal.run(
        *("cluster", "add", "sandbox", "--default", *sandbox.connecting_options),
        *("--patience", PATIENCE_SECONDS, "--memory-mib", 256),
    )
    with portal:
        yield portal


def connection_to(sandbox, user):
    urls = sandbox.resource_manager_urls, sandbox.webhdfs_urls
    return Connection(*urls, user, security=sandbox.security())


def ending_jobs(api):
    """For a fixture: a test that fails leaves no job behind to fail the next."""
    yield api
    for job in api.get("jobs/").json()["results"]:
        if not job["ended_at"]:
            api.cancel(job["id"])


def told(api, job, *phrases):
    """Wait until the job is told them all at once. Each may come from a different poll."""
    said = []

    def says_so():
        said.append(api.job(job)["waiting"] or "")
        return all(phrase in said[-1] for phrase in phrases)

    try:
        wait_for(says_so, 60)
    except AssertionError:
        pytest.fail(f"{phrases} are in none of {list(dict.fromkeys(said))}")
    return said[-1]


def folder_of(hdfs, job):
    """The newest: portals of earlier tests have had jobs with the same number."""
    folders = hdfs.list(f"{hdfs.home()}/.gpuyard")
    return max((f for f in folders if f.name.startswith(f"{job}-")), key=lambda f: f.modified_ms)


def await_empty_cluster(sandbox):
    def is_empty():
        return not any(node.containers or node.used.get(GPU) for node in sandbox.yarn().nodes())

    wait_for(is_empty, 90, "every container to end")
