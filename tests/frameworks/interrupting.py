"""Ordinary projects go through every interruption in turn, and lose nothing by it.

Each attempt trains to its next checkpoint and then dawdles, so that the test decides where it
ends. The projects run side by side, since starting PyTorch is most of the cost.
"""

import json
import re
import subprocess
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path

import psutil

from jobs.engines.yarn.appmaster.status import Phase
from tests.frameworks.launching import PATIENCE_SECONDS, PROJECTS
from tests.prepared import made_once
from tests.running_portal import submit_form
from tests.support import all_processes, wait_for
from tests.yarn.portal import await_empty_cluster
from tests.yarn.toy_job import ToyJob, task

# What each needs in order to go on from a step.
CHECKPOINTS = {
    "trainer": [
        f"out/checkpoint-{{}}/{name}"
        for name in (
            *("config.json", "model.safetensors", "optimizer.pt", "rng_state.pth"),
            *("scheduler.pt", "trainer_state.json"),
        )
    ],
    "lightning": ["lightning_logs/version_*/checkpoints/*step={}.ckpt"],
}
LAST_STEP, LOGGED_EVERY = 400, 20
BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


def uninterrupted(torch_environment, project):
    """Its last line, from a run by hand."""
    script = PROJECTS / project / "train.py"

    def train(folder):
        with (folder / "log").open("w") as log:
            subprocess.run(
                [torch_environment / "bin/python", script],
                cwd=folder,
                env={"OMP_NUM_THREADS": "1"},  # And no other, as some change the rounding.
                stdout=log,
                check=True,
            )

    # The processor, too, decides the rounding, so a result lasts only until the next boot.
    inputs = [script, BOOT_ID, *torch_environment.glob("lib/*/site-packages/*/METADATA")]
    return (made_once(project, inputs, train) / "log").read_text().splitlines()[-1]


def from_the_form(portal, project, command, **options):
    script = portal.alice.upload("train.py", (PROJECTS / project / "train.py").read_bytes())
    fields = {"command": command, "files": json.dumps([f"{script}:."]), **options}
    page = submit_form(portal.session("alice"), f"{portal.url}/jobs/new/", **fields)
    return int(re.search(r"/jobs/(\d+)/", page.url)[1])


def from_the_command_line(portal, project, command, **options):
    flags = [f"--{name}={value}" for name, value in options.items()]
    printed = subprocess.check_output(
        [*portal.command, "run", "--json", *flags, "--", *command.split()],
        cwd=PROJECTS / project,
        env=portal.variables | {"GPUYARD_TOKEN": portal.alice.token},
    )
    return json.loads(printed)["id"]


# How each is submitted, and how it is resumed.
WAYS = {
    "trainer": (from_the_form, from_the_command_line),
    "lightning": (from_the_command_line, from_the_form),
}


def steps_of_loss(api, job):
    curves = api.get(f"jobs/{job}/metrics/", name="loss").json()["results"]
    return curves[0]["steps"] if curves else []


def await_checkpoint(api, jobs, attempt, step):
    """Until the portal shows that each is past this step, by its log, outputs and curve."""

    def is_past(project, job):
        found = api.job(job)
        assert not found["ended_at"], (found["message"], api.log(job))
        assert len(found["attempts"]) <= attempt, api.log(job, attempt=attempt)
        if (found["state"], len(found["attempts"])) != ("running", attempt):
            return False
        paths = [item["path"] for item in api.get(f"jobs/{job}/outputs/").json()["results"]]
        needed = [pattern.format(step) for pattern in CHECKPOINTS[project]]
        return (
            f"finished step {step + 1}\n" in api.log(job)
            and all(any(fnmatch(path, pattern) for path in paths) for pattern in needed)
            and len(steps_of_loss(api, job)) >= step // LOGGED_EVERY
        )

    for pair in jobs.items():
        wait_for(lambda pair=pair: is_past(*pair), PATIENCE_SECONDS, f"{pair} to pass step {step}")


@contextmanager
def taking_all_the_room(api, hadoop):
    if not hadoop:
        api.submit("true", resources={"gpus": 4, "cpus": 1, "memory": "256M"})
        yield
        return
    # Of each node's 8 CPUs, this leaves only those of the three ApplicationMasters.
    other = ToyJob(hadoop).submit(task("run", vcores=8, node_label="fast"), task("run", vcores=5))
    try:
        other.await_phase(Phase.RUNNING)
        yield
    finally:
        other.kill()


def runner_of(portal, job):
    """PORTAL tells this portal's jobs from those of the tests that run beside it."""
    marks = {"PORTAL": portal.url, "GPUYARD_JOB_ID": str(job)}
    command = next(
        process
        for process in all_processes("cmdline")
        if "--slow" in (process.info["cmdline"] or []) and marks.items() <= variables_of(process)
    )
    return next(each for each in command.parents() if each.cmdline()[4:5] in (["local"], ["yarn"]))


def variables_of(process):
    with suppress(psutil.Error):
        return process.environ().items()
    return set()


def span_of(log):
    """The steps at which an attempt began and ended."""
    (first,) = re.findall(r"starting at step (\d+)", log)
    return int(first), int(re.findall(r"(?:finished|ended at) step (\d+)", log)[-1])


def assert_they_end_as_if_undisturbed(portal, alice, hadoop, torch_environment, projects):
    """After they were preempted, killed and cancelled."""
    last_lines = {project: uninterrupted(torch_environment, project) for project in projects}
    if hadoop:
        await_empty_cluster(hadoop)
    # YARN gives opportunistic containers no GPUs.
    common = {"environment": "torch", "cpus": 1, "memory": "1G", "gpus": 0 if hadoop else 1}
    spare = {**common, "execution": "opportunistic", "retries": 1, "env": f"PORTAL={portal.url}"}
    jobs = {
        project: WAYS[project][0](portal, project, "python train.py --slow", **spare)
        for project in projects
    }

    await_checkpoint(alice, jobs, attempt=1, step=100)
    with taking_all_the_room(alice, hadoop):
        for job in jobs.values():
            wait_for(lambda job=job: len(alice.job(job)["attempts"]) == 2, 120, "the preemption")

    await_checkpoint(alice, jobs, attempt=2, step=200)
    for job in jobs.values():
        runner_of(portal, job).kill()

    await_checkpoint(alice, jobs, attempt=3, step=300)
    for job in jobs.values():
        alice.cancel(job)
    ends = [alice.wait(job, "cancelled", timeout=120) for job in jobs.values()]

    resumed = {
        project: WAYS[project][1](portal, project, "python train.py", resume=job, **common)
        for project, job in jobs.items()
    }

    for (project, job), end in zip(resumed.items(), ends, strict=True):
        state = alice.wait(job, timeout=PATIENCE_SECONDS)["state"]
        assert state == "succeeded", alice.log(job)
        assert [each["reason"] for each in end["attempts"]] == ["preempted", "lost", "cancelled"]
        assert last_lines[project].startswith(f"ended at step {LAST_STEP} with weights ")
        assert last_lines[project] in alice.log(job).splitlines()

        logs = [*(alice.log(end["id"], attempt=n) for n in (1, 2, 3)), alice.log(job)]
        preempted, killed, cancelled, last = map(span_of, logs)
        # On TERM both save where they are, though Trainer may then take one step more.
        if hadoop:  # YARN gives a container that it takes no time for that.
            assert killed[0] >= 100
        else:
            assert killed[0] >= max(101, preempted[1] - 1)
        assert cancelled[0] == 200
        assert last[0] >= max(301, cancelled[1] - 1)

        wait_for(lambda job=job: alice.get(f"jobs/{job}/metrics/").json()["final"], 60)
        steps = steps_of_loss(alice, job)
        assert steps == list(range(steps[0], LAST_STEP + 1, LOGGED_EVERY))
        assert steps[0] <= LOGGED_EVERY
