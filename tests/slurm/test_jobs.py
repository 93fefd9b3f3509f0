"""What a spec means on Slurm, through a real portal."""

import hashlib
import re

import pytest

from tests.jobs.localization.packing import zipped
from tests.yarn.portal import ending_jobs

HOSTILE = "x\n#SBATCH --partition=low\n$(touch ~/owned) `touch ~/owned`"


@pytest.fixture(scope="module")
def api(portal):
    return portal.add_user("alice", "--team", "vision")


@pytest.fixture
def alice(api):
    yield from ending_jobs(api)


def test_slurm_is_given_names_and_numbers_and_none_of_the_users_text(slurm, alice):
    assert alice.request("PUT", "secrets/TOKEN/", json={"value": "hunter2-hunter2"}).ok
    slurm.run("root", "sacctmgr", "-i", "add", "user", "alice", "account=speech", check=False)
    job = alice.submit(
        "echo $TOKEN ${#TOKEN} $SLURM_JOB_ID ${SLURM_NTASKS-unset}\n#SBATCH -p main\nsleep 600",
        name=HOSTILE.replace("\n", " "),
        env={"TEXT": HOSTILE},
        secrets=["TOKEN"],
        queue="low",
        account="speech",
        qos="high",
        time_limit="5m",
        resources={"gpus": 2, "gpu_model": "T4", "cpus": 3, "memory": "300M"},
    )
    alice.wait_for_log(job, "\n")

    masked, length, number, tasks = alice.log(job).split()
    shown = slurm.run("root", "scontrol", "show", "job", number).stdout
    script = slurm.run("root", "scontrol", "write", "batch_script", number, "-").stdout
    assert ("hunter2" in masked, length, tasks) == (False, "15", "unset")
    facts = ["UserId=alice", "Partition=low", "Account=speech", "QOS=high", "TimeLimit=00:10:00"]
    assert [fact for fact in [*facts, "cpu=3,mem=300M", "gres/gpu:t4=2"] if fact not in shown] == []
    assert not re.search("owned|SBATCH|hunter2|sleep", shown + script)
    refused = alice.request("POST", "jobs/", json={"command": "true", "qos": "a --uid=0"})
    assert list(refused.json()) == ["qos"]


def test_paths_on_the_cluster_are_used_in_place_and_uploads_cached_once(slurm, alice):
    home = slurm.home("alice")
    make = "mkdir -p data proj; echo rows > data/a; echo 'echo hi' > proj/run; tar cf p.tar data"
    slurm.run("alice", "sh", "-c", make)
    digest = hashlib.sha256(b"rows\n").hexdigest()
    files = [
        *(f"{home}/proj:.", f"{home}/data:./data:rw", f"{home}/p.tar:./unpacked"),
        {"source": f"{home}/data/a", "target": "checked", "sha256": digest},
        f"{alice.upload('set.zip', zipped({'b': b'uploaded'}))}:./set",
    ]
    command = "sh run; cat checked unpacked/data/a set/b; touch data/new made; ! touch set/new"

    for is_cached in (False, True):
        job = alice.wait(alice.submit(f"({command}) 2>&-", files=files), "succeeded")
        assert alice.log(job["id"]) == "hi\nrows\nrows\nuploaded"
        assert [file["in_place"] for file in job["files"]] == [True] * 4 + [False]
        assert job["files"][4]["cached"] == is_cached

    assert slurm.run("alice", "ls", "data", "proj").stdout == "data:\na\nnew\n\nproj:\nrun\n"
    assert [o["path"] for o in alice.get(f"jobs/{job['id']}/outputs/").json()["results"]] == [
        "made"
    ]
    slurm.run("alice", "sh", "-c", "chmod -R u+w .gpuyard/cache; rm .gpuyard/cache/*/content/b")
    assert alice.succeed("cat set/b", files=files[4:]) == "uploaded"  # As after a purge.


def test_a_path_that_is_missing_or_closed_is_named(slurm, alice):
    paths = {"/nowhere": "There is no /nowhere on slurm", slurm.home("bob"): "Permission denied"}
    jobs = {alice.submit("true", files=[f"{path}:./data"]): why for path, why in paths.items()}

    for job, why in jobs.items():
        assert why in alice.wait(job, "failed")["message"]


def test_a_chain_passes_outputs_between_people_and_clusters(portal, alice):
    bob = portal.add_user("bob", "--team", "vision")
    add = "ls -L last >/dev/null; id -un >> model; cat model"
    first = alice.submit("echo local > model; ln -s model last", cluster="local")
    second = alice.submit(add, after=first, resume=first)
    third = bob.submit(add, after=second, resume=second)
    sweep = {"grid": {"N": [1, 2]}}
    last = bob.request(
        "POST",
        "jobs/",
        json={"command": "cat model; echo $N", "sweep": sweep, "after": third, "resume": third},
    )
    assert last.status_code == 201, last.text

    for number in (1, 2):
        bob.wait(third + number, "succeeded", timeout=120)
        assert bob.log(third + number) == f"local\nalice\nbob\n{number}\n"


def test_root_and_system_accounts_cannot_be_mapped(portal, api):
    for account in ("root", "mysql", "gpuyard", "0", "-u"):
        done = portal.run("cluster", "user", "slurm", "alice", "--", account, check=False)
        assert done.returncode == 1 and re.search("no job may run|letters", done.stderr), account


def test_doctor_prints_a_rule_that_lets_the_portal_in(slurm, portal, api):
    gate = "/usr/local/libexec/another-gate"
    try:
        failed = portal.run("cluster", "add", "slurm", "--gate", gate, check=False)
        assert failed.returncode == 1 and "may not act as alice" in failed.stdout
        commands = re.search(r"(?s)install -D.*groupadd -f \S+", failed.stdout)[0]

        slurm.run("root", "sh", "-ec", commands)
        slurm.run("root", "sh", "-c", "cat /etc/sudoers.d/gpuyard >> /etc/sudoers")

        assert "Trial job: It ran on n" in portal.run("cluster", "add", "slurm").stdout
    finally:
        portal.run("cluster", "add", "slurm", "--no-trial", *slurm.connecting_options)


def test_an_environment_may_be_a_folder_of_ones_own_there(slurm, alice):
    slurm.run("alice", "python3", "-m", "venv", "--without-pip", "env")
    spec = {"environment": (folder := f"{slurm.home('alice')}/env")}

    assert alice.succeed("python -c 'import sys; print(sys.prefix)'", **spec) == f"{folder}\n"
    refused = alice.request("POST", "jobs/", json={"command": "true", "cluster": "local", **spec})
    assert list(refused.json()) == ["environment"]


def test_the_folder_for_jobs_cannot_be_changed_under_a_running_job(portal, alice):
    alice.wait(alice.submit("sleep 600"), "running")

    done = portal.run("cluster", "add", "slurm", "--jobs-folder", "~/elsewhere", check=False)

    assert "--jobs-folder: Jobs are using the present" in done.stderr
