from dataclasses import replace

import pytest

from devices.models import Cluster, Device, Node
from jobs.clusters import rounds
from jobs.clusters.backends import backend_for
from jobs.clusters.checking import check_cluster
from jobs.clusters.polling import poll_cluster
from jobs.engines.yarn.hadoop import ResourceManager
from jobs.errors import Invalid
from jobs.lifecycle import steps
from jobs.models import Availability, OutsideApplication
from jobs.spec import parse_spec
from jobs.submission.actions import submit_job
from jobs.usage.ledger import periodic
from jobs.usage.ledger.metering import meter
from tests.benchmarks.yarn_replay import GPUS_A_NODE, host_of, replay
from tests.clusters import read_devices, yarn_cluster
from tests.jobs.clusters.conftest import waiting
from tests.jobs.lifecycle.stepping import fresh
from tests.jobs.test_audit import logged


def test_a_retired_cluster_leaves_only_its_jobs_pages(
    running, gone, machine, owner, as_admin, command, monkeypatch
):
    Cluster.objects.filter(pk=gone.pk).update(is_default=True)
    page = f"/settings/clusters/{gone.pk}/"
    assert "1 job has not ended" in as_admin.post(page, {"retire": ""}).text
    assert "Retire it instead" in command("remove", "gone").output
    command("mark-lost", "gone")

    for _ in range(2):
        as_admin.post(page, {"retire": ""})

    monkeypatch.setattr(
        "jobs.engines.yarn.hadoop.service.send", lambda *_, **__: pytest.fail("It was asked.")
    )
    for address in ("/", "/devices/", "/queue/", "/status/", "/metrics", "/jobs/new/"):
        text = as_admin.get(address).text
        assert not any(form in text for form in (">gone<", '"gone"', "=gone")), address
    why = "The cluster gone was retired on"
    assert why in as_admin.get(running.get_absolute_url()).text
    for part in ("log/", "outputs/"):
        reply = as_admin.get(f"/api/v1/jobs/{running.pk}/{part}")
        assert (reply.status_code, why in reply.text) == (404, True)
    for spec, refusal in (({"cluster": "gone"}, "takes jobs"), ({"resume": running.pk}, why)):
        with pytest.raises(Invalid, match=refusal):
            submit_job(owner=owner, spec=parse_spec({"command": "true", **spec}))
    assert submit_job(owner=owner, spec=parse_spec({"command": "true"})).cluster.name == "local"
    gone.refresh_from_db()
    assert [finding.level for finding in check_cluster(gone)] == ["ok"]
    rounds.poll(gone.pk)
    steps.tidy(running.latest_attempt().pk)
    assert not running.latest_attempt().tidied
    assert [text for _, text in logged("cluster")[1:]] == ["in use → retired"]


def test_a_job_that_slipped_in_as_the_cluster_was_retired_ends(gone, owner, command):
    command("retire", "gone")
    job = waiting(gone, owner)
    job.attempts.update(prepared_at=None)

    steps.prepare(job.pk)

    assert (fresh(job).state, "was retired" in fresh(job).message) == ("failed", True)


@pytest.fixture(scope="module")
def server():
    with replay(2, 2) as running:
        yield running


@pytest.fixture
def lab(db, server):
    return yarn_cluster("lab", yarn_urls=server.url)


def gpus(cluster, client):
    """After a poll: how many are on the board, and how many count as capacity."""
    for node in poll_cluster(cluster):
        read_devices(node)
    periodic.observe()
    shown = len(client.get("/api/v1/devices/").json()["results"])
    return shown, Availability.objects.filter(ended_at=None).count()


def test_a_cluster_leaves_the_board_and_capacity_until_it_is_brought_back(lab, as_admin, command):
    whole = (2 * GPUS_A_NODE,) * 2
    assert gpus(lab, as_admin) == whole
    meter(lab)

    command("retire", "lab")

    assert gpus(lab, as_admin) == (0, 0)
    assert not OutsideApplication.objects.filter(ended_at=None)
    assert (
        "retired. Bring it back"
        in command("add", "twin", "--yarn", backend_for(lab).config.yarn_urls).output
    )
    assert "Bring it back first" in command("add", "lab", "--default").output
    command("restore", "lab")
    assert gpus(lab, as_admin) == whole
    assert [text for _, text in logged("cluster")] == ["in use → retired", "retired → in use"]


@pytest.mark.parametrize("way", ["page", "api", "command"])
def test_a_lost_node_is_retired_with_its_cards_until_yarn_hears_from_it(
    lab, as_admin, command, monkeypatch, way
):
    gpus(lab, as_admin)
    node, listed = (
        Node.objects.get(name=host_of(0)),
        ResourceManager([lab.config["yarn_urls"]], "gpuyard").nodes(),
    )

    def retire():
        if way == "command":
            return command("retire", "lab", "--node", node.name, "--reason", "fire").output
        address = f"/api/v1/nodes/{node.pk}/retire/" if way == "api" else node.get_absolute_url()
        if way == "api":
            return as_admin.post(address, {"reason": "fire"}, "application/json").text
        return as_admin.post(address, {"action": "retire", "reason": "fire"}).text

    assert "Only a node that is down" in retire()
    with monkeypatch.context() as patch:
        down = replace(listed[0], state="LOST", http_address=None)
        patch.setattr(ResourceManager, "nodes", lambda _: [down, listed[1]])
        assert gpus(lab, as_admin) == (2 * GPUS_A_NODE,) * 2
        assert 'value="retire"' in as_admin.get(node.get_absolute_url()).text

        retire()

        assert gpus(lab, as_admin) == (GPUS_A_NODE,) * 2
        assert "This node is retired" in as_admin.get(node.get_absolute_url()).text
    assert [text for _, text in logged("drain")] == ["in use → retired"]
    assert gpus(lab, as_admin) == (2 * GPUS_A_NODE,) * 2
    assert not Device.objects.exclude(missing_since=None)
