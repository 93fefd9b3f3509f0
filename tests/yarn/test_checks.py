"""Connecting a cluster, and what the checks say when something that we need is missing."""

import socket

import psutil
import pytest

from devices.models import Cluster
from jobs.clusters.backends import backend_for, report_of
from jobs.clusters.checking import check_cluster
from jobs.clusters.polling import poll_cluster
from jobs.engines.base import Launch, TaskLaunch
from jobs.engines.yarn.checks import check_node_queue
from jobs.engines.yarn.hadoop import WebHdfs
from jobs.errors import Invalid
from jobs.lifecycle import steps
from jobs.models import Job
from jobs.results.reading import log_of
from jobs.runner.files.unpacking import Limits
from jobs.spec import parse_spec
from jobs.submission.actions import submit_job
from tests.clusters import configure, read_devices, yarn_cluster
from tests.jobs.clusters.test_saving import fields_of
from tests.running_portal import Portal
from tests.support import free_port, wait_for
from tests.yarn.sandbox import Sandbox

pytestmark = pytest.mark.yarn

NEW = "/settings/clusters/new/?engine=yarn"


@pytest.fixture
def cluster(db, sandbox):
    return yarn_cluster(
        "sandbox",
        yarn_urls=sandbox.resource_manager_url,
        webhdfs_urls=sandbox.webhdfs_url,
    )


def problems(cluster, **changes):
    configure(cluster, **changes)
    return {f.subject: f.text for f in check_cluster(cluster) if f.level != "ok"}


def problem(subject, cluster, **changes):
    found = problems(cluster, **changes)
    assert subject in found, found
    return found[subject]


def test_doctor_passes_on_the_sandbox_after_running_a_job_there(portal):
    report = portal.run("doctor").stdout

    assert "Trial job: It ran on 127.0.0." in report
    assert "The scheduler counts GPUs; the nodes offer 8." in report


def test_adding_takes_addresses_as_copied_from_a_browser_and_refuses_a_dead_one(sandbox, tmp_path):
    portal = Portal(tmp_path)
    dead = f"127.0.0.1:{free_port()}"

    refused = portal.run("cluster", "add", "lab", "--yarn", dead, check=False)
    watched = portal.run(
        "cluster", "add", "lab", "--yarn", f"{dead}, {sandbox.resource_manager_url}/cluster/apps"
    )
    twice = portal.run(
        "cluster", "add", "other", "--yarn", sandbox.resource_manager_url, check=False
    )

    assert refused.returncode == 1
    assert "yarn.resourcemanager.webapp.address" in refused.stderr
    assert "the cluster is only watched" in watched.stdout
    assert "This is the cluster lab" in twice.stderr
    portal.run("cluster", "remove", "lab")
    assert "Cluster lab" not in portal.run("doctor").stdout


def test_a_wrong_setting_of_ours_is_named(cluster, sandbox):
    found = problem("WebHDFS", cluster, webhdfs_urls=backend_for(cluster).config.yarn_urls)
    assert "dfs.namenode.http-address" in found
    found = problem("Queue", cluster, webhdfs_urls=sandbox.webhdfs_url, default_queue="nightly")
    assert "default, research" in found


def test_nodes_without_python_or_hadoops_jars_are_found_out(cluster):
    assert "has no Python" in problem("Trial job", cluster, python="python9")
    assert "hadoop classpath" in problem("Trial job", cluster, classpath="/nowhere/*")


def test_a_user_who_cannot_write_their_home_is_told_how_to_get_one(cluster, sandbox):
    WebHdfs(sandbox.webhdfs_url, "hdfs").mkdirs("/user/homeless", 0o755)

    assert "-chown homeless /user/homeless" in problem("HDFS home", cluster, hadoop_user="homeless")


def test_an_unreachable_datanode_is_told_apart_from_the_namenode(cluster, sandbox):
    sandbox.kill_datanode()
    try:
        found = problems(cluster)
    finally:
        sandbox.start_datanode()

    assert list(found) == ["DataNodes"], found
    assert "dfs.datanode.http.address" in found["DataNodes"]


def test_a_node_that_stops_answering_keeps_its_devices_and_their_age(cluster):
    first, second = poll_cluster(cluster)
    read_devices(first)
    read_at = set(first.devices.values_list("read_at", flat=True))

    with socket.create_server(("127.0.0.1", 0)) as closed:
        first.address = f"127.0.0.1:{closed.getsockname()[1]}"
    read_devices(first)
    read_devices(second)

    first.refresh_from_db()
    assert "cannot be reached" in first.devices_problem
    assert set(first.devices.usable().values_list("read_at", flat=True)) == read_at
    gpus = second.devices.filter(resource="gpu").values_list("index", "minor", "memory_mib")
    assert list(gpus) == [(0, 1, 16384), (1, 2, 16384), (2, 3, 16384), (3, 0, 16384)]


def test_an_image_is_asked_for_through_yarns_runtime_variables(cluster):
    """The sandbox has no Docker and ignores them, which is why admission refuses `image` here."""
    engine = backend_for(cluster).engine("alice")
    task = TaskLaunch("worker", 0, "env | grep ^YARN_CONTAINER_RUNTIME | sort", 1, 256)
    launch = Launch("image/1", 1, 1, "image", "alice", 1, [task], Limits(1, 1), image="lab/torch:2")
    engine.prepare(launch)
    handle = engine.start(launch)

    wait_for(lambda: engine.observe(handle).phase == "ended", 90)

    assert b"".join(engine.folder("image/1").read_log(0, 0, 1000)).split() == [
        b"YARN_CONTAINER_RUNTIME_DOCKER_IMAGE=lab/torch:2",
        b"YARN_CONTAINER_RUNTIME_DOCKER_TMPFS_MOUNTS=/dev/shm",
        b"YARN_CONTAINER_RUNTIME_TYPE=docker",
    ]


def test_an_admin_connects_a_cluster_by_page_and_nobody_else_can(client, admin, lead, sandbox):
    client.force_login(lead)
    assert client.get(NEW).status_code == 403
    client.force_login(admin)
    yarn_cluster("old", is_default=True)
    typed = fields_of(client.get(NEW))
    typed |= {"name": "lab", "webhdfs_urls": sandbox.webhdfs_url, "is_default": "on"}

    refused = client.post(NEW, typed | {"yarn_urls": sandbox.webhdfs_url})
    page = client.post(NEW, typed | {"yarn_urls": sandbox.resource_manager_url})

    assert "yarn.resourcemanager.webapp.address" in refused.text
    assert sandbox.webhdfs_url in refused.text
    assert "gpuyard wrote a file and read it back" in client.post(f"{page.url}checks/").text
    assert Cluster.objects.get(is_default=True).name == "lab"
    assert (
        client.post(page.url, {"map": "", "person": lead.pk, "account": "hdfs"}).status_code == 400
    )
    client.post(page.url, {"map": "", "person": lead.pk, "account": "bob"})
    assert '<code class="clip me-auto">bob</code>' in client.get(page.url).text


def test_a_cluster_without_gpus_runs_other_jobs_and_names_the_missing_setting(
    cluster, owner, tmp_path
):

    def submit(gpus, **more):
        spec = {"command": 'echo "[${CUDA_VISIBLE_DEVICES-unset}]"', "resources": {"gpus": gpus}}
        return submit_job(owner=owner, spec=parse_spec(spec | more))

    with Sandbox(tmp_path, devices=False) as plain:
        configure(cluster, yarn_urls=plain.resource_manager_url, webhdfs_urls=plain.webhdfs_url)
        findings = {
            finding.subject: finding.text for finding in check_cluster(cluster, trial=False)
        }

        assert "DominantResourceCalculator" in findings["GPU scheduling"]
        with pytest.raises(Invalid, match=r"yarn\.resource-types"):
            submit(gpus=1)
        with pytest.raises(Invalid, match=r"opportunistic-container-allocation\.enabled"):
            submit(gpus=0, execution="opportunistic")
        own, node = backend_for(cluster).engine("gpuyard").connection, cluster.nodes.first()
        assert "max-queue-length" in next(check_node_queue(own, report_of(node))).text
        job = submit(gpus=0)
        steps.prepare(job.pk)
        wait_for(lambda: steps.advance(job.pk) or not Job.objects.unfinished().exists(), 90)
        assert Job.objects.get().state == "succeeded"
        assert b"".join(log_of(job, 0).read(0, 100)) == b"[]\n"
    assert not [p for p in psutil.Process().children(True) if str(tmp_path) in str(p.cmdline())]
