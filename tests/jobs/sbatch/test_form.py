"""Scripts on the form, and the fields that depend on the cluster."""

import html

import pytest

from devices.models import Cluster
from jobs.clusters.polling import poll_cluster
from jobs.models import Job
from tests.jobs.test_forms import NEW, as_sent, switch
from tests.slurm.test_admitting import lab

SCRIPT = "#!/bin/bash\r\n#SBATCH -p main -A vision -N2 --gres=gpu:1\r\n#SBATCH -o x\r\nsrun a"


@pytest.fixture(autouse=True)
def with_slurm(client, machine, owner):
    client.force_login(owner)
    config = {"login": "local", "run_as": "sudo", "own_names": True}
    with lab().answering():
        poll_cluster(Cluster.objects.create(name="lab", engine="slurm", config=config))


@pytest.mark.parametrize("box", ["command", "spec"])
def test_a_script_becomes_a_spec_that_can_be_edited(client, box):
    page = client.post(NEW, {box: SCRIPT, "script_name": "a.sh", "read_script": ""})
    sent = as_sent(page) if box == "command" else switch(client, as_sent(page))

    assert "Line 3: <code>--output=x</code>" in page.text and not Job.objects.exists()
    assert (sent["cluster"], sent["queue"], sent["placement"]) == ("lab", "main", "spread")
    done = client.post(NEW, sent | {"gpus": "2"})
    assert done.status_code == 302, done.context["form"].errors
    assert Job.objects.get().spec == {
        "name": "a.sh",
        "cluster": "lab",
        "command": "#!/bin/bash\nsrun a",
        "workers": 2,
        "resources": {"gpus": 2},
        "placement": "spread",
        "queue": "main",
        "account": "vision",
        "sbatch": {},
    }


def test_a_refused_script_stays_in_the_form_with_its_notes(client):
    text = SCRIPT.replace("-N2", "-w a1")

    for button in ({}, {"read_script": ""}):
        page = client.post(NEW, {"command": text, **button})
        assert page.status_code == 400 and as_sent(page)["command"] == text
        assert "Line 2: " in page.text and "cannot name nodes" in page.text
    assert "Line 3: " in client.post(f"{NEW}check/", {"command": text}).text


def test_several_nodes_are_refused_where_srun_cannot_reach_them(client):
    page = client.post(NEW, {"command": "#SBATCH -N2\nsrun a"})

    assert "cannot reach 2 nodes" in page.text and not Job.objects.exists()


def test_a_hidden_field_is_left_out_with_a_word_and_keeps_its_text(client):
    typed = {"command": "a", "cluster": "local", "qos": "high"}

    assert as_sent(client.post(NEW, typed | {"gpus": "many"}))["qos"] == "high"
    page = client.post(NEW, typed, follow=True)

    assert "qos: high does not apply on local" in html.unescape(page.text)
    assert "qos" not in Job.objects.get().spec


def test_the_page_knows_each_clusters_words_partitions_and_gpus(client):
    clusters = client.get(NEW).context["clusters"]

    assert clusters["local"]["labels"] == {} and not clusters["local"]["sharesFiles"]
    assert clusters["lab"]["labels"]["queue"] == "Partition" and clusters["lab"]["sharesFiles"]
    assert sorted(clusters["lab"]["known"]["queue"]) == ["low", "main"]
    assert "t4" in clusters["lab"]["known"]["gpu_model"]


def test_a_second_script_keeps_nothing_of_the_first_ones_size(client):
    first = as_sent(client.post(NEW, {"command": SCRIPT, "tags": "mine", "read_script": ""}))

    second = as_sent(client.post(NEW, first | {"command": "#SBATCH -c2\nb", "read_script": ""}))

    assert [second[name] for name in ("workers", "gpus", "cpus", "tags")] == ["", "", "2", "mine"]
