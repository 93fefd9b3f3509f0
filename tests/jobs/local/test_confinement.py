"""What a task can and cannot see, on a portal run by root and on one run by an ordinary user."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.jobs.local import gpu_machine
from tests.prepared import prepared_state
from tests.running_portal import GPUYARD, ForkedPortal
from tests.support import require
from tests.yarn.sandbox.hardware import MINOR_NUMBERS, gpu_uuid, install_hardware

ORDINARY_UID = 4242
NODE = 1  # Its cards' indexes and minor numbers differ.
MINORS = {gpu_uuid(NODE, index): minor for index, minor in enumerate(MINOR_NUMBERS[NODE])}
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can make up a machine")


@pytest.fixture(
    scope="module",
    params=[pytest.param(0, id="root", marks=needs_root), pytest.param(ORDINARY_UID, id="user")],
)
def portal(request, tmp_path_factory):
    require("bwrap")
    folder = tmp_path_factory.mktemp("confined")
    install_hardware(NODE, folder / "bin", isolated=False)
    shutil.copytree(prepared_state(), folder / "state")
    if os.geteuid() == 0:
        subprocess.run(
            ["chown", "-R", f"{request.param}:{request.param}", folder / "state"], check=True
        )
    machine = [sys.executable, gpu_machine.__file__, str(folder), str(request.param)]
    with ForkedPortal(
        folder,
        command=[*machine, *GPUYARD] if os.geteuid() == 0 else GPUYARD,
        PATH=f"{folder / 'bin'}:{os.environ['PATH']}",
        HOME=str(folder),
        GPUYARD_LOCAL_CPUS="8",
        OPERATORS_SECRET="hunter2",
    ) as running:
        yield running


@pytest.fixture(scope="module")
def ada(portal):
    return portal.add_user("ada")


def make_venv(folder):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "framework.py").write_text("print('framework 1.0')")
    # As pip writes them: with the path by which it knew the environment.
    (folder / "bin" / "launch").write_text(f"#!{folder}/bin/python\nimport framework\n")
    (folder / "bin" / "launch").chmod(0o755)


def test_a_task_is_confined_and_is_never_root(ada):
    job = ada.submit("id -u; grep CapEff /proc/self/status; whoami")
    found = ada.wait(job, "succeeded")
    assert found["attempts"][0]["tasks"][0]["isolation"] == "bubblewrap"
    uid, _, capabilities, name = ada.log(job).split()
    assert int(uid) != 0 and int(capabilities, 16) == 0
    assert name == "ada"


def test_a_task_sees_neither_the_state_folder_nor_the_portals_packages(portal, ada):
    assert (portal.home / "secret_key").exists()
    log = ada.succeed(f"ls {portal.home} || echo hidden; ls {sys.prefix} || echo hidden")
    assert log.count("hidden") == 2


def test_a_task_gets_none_of_the_portals_variables_and_sees_none_of_its_processes(portal, ada):
    log = ada.succeed("env; cat /proc/[0-9]*/{environ,cmdline} || true", env={"LR": "0.1"})
    assert "LR=0.1" in log and "supervise" in log
    for secret in ("hunter2", "GPUYARD_HOME", "gunicorn", "celery"):
        assert secret not in log


def test_a_task_writes_only_in_its_own_folders(ada):
    own = [".", "~", "~/.cache", "$GPUYARD_OUTPUT_DIR", "/tmp", "/dev/shm"]
    others = ["/", "/etc", "/usr", "/gpuyard", "$VIRTUAL_ENV"]
    tries = [f"touch {to}/probe 2>/dev/null && echo '{to}' || true" for to in own + others]
    assert ada.succeed("\n".join(tries)).split() == own


def test_a_read_only_file_stays_so_even_for_its_owner(ada):
    files = [f"{ada.upload('labels.txt', b'cat')}:./data/labels.txt:ro"]
    script = "(chmod u+w data/*; echo dog > data/labels.txt; rm data/*) 2>/dev/null || cat data/*"
    assert ada.succeed(script, files=files) == "cat"


def test_python_multiprocessing_works(ada):
    script = "from multiprocessing import Pool; print(Pool(2).map(abs, [-1, -2]))"
    assert ada.succeed(f"python3 -c '{script}'") == "[1, 2]\n"


def test_the_cache_persists_for_one_user_and_the_rest_of_home_does_not(portal, ada):
    ada.succeed("echo weights > ~/.cache/model; touch ~/note")
    look = "cat ~/.cache/model 2>/dev/null || echo empty; ls ~"
    assert ada.succeed(look) == "weights\n"
    assert portal.add_user("bob").succeed(look) == "empty\n"


def test_each_task_is_told_only_its_own_gpus_by_number_and_by_uuid(ada):
    script = "echo $CUDA_VISIBLE_DEVICES $GPUYARD_GPU_UUIDS $CUDA_DEVICE_ORDER"
    job = ada.submit(script, workers=3, resources={"gpus": 1})
    tasks = ada.wait(job, "succeeded")["attempts"][0]["tasks"]
    own = [task["devices"][0] for task in tasks]
    by_bus = [uuid for uuid in MINORS if uuid in own]
    assert len(by_bus) == 3
    for index, uuid in enumerate(own):
        assert ada.log(job, index).split() == [str(by_bus.index(uuid)), uuid, "PCI_BUS_ID"]


def test_a_task_without_gpus_sees_none(ada):
    assert ada.succeed('echo "[${CUDA_VISIBLE_DEVICES-unset}]" /dev/nvidia*') == "[] /dev/nvidia*\n"


@needs_root
def test_a_task_can_open_the_device_files_of_its_jobs_cards_and_has_no_others(ada):
    script = "for file in /dev/nvidia*; do head -c1 <>$file >/dev/null; echo $file; done"
    job = ada.submit(script, workers=2, resources={"gpus": 1})
    tasks = ada.wait(job, "succeeded")["attempts"][0]["tasks"]
    cards = {f"/dev/nvidia{MINORS[task['devices'][0]]}" for task in tasks}
    for index in (0, 1):
        assert set(ada.log(job, index).split()) == {*cards, "/dev/nvidiactl", "/dev/nvidia-uvm"}


@needs_root
def test_the_resolvers_file_is_there_though_it_lies_outside_etc(ada):
    assert ada.succeed("cat /etc/resolv.conf") == gpu_machine.RESOLVER


def test_a_named_environment_comes_first_on_the_path_and_is_read_only(portal, ada):
    make_venv(folder := portal.folder / "torch")
    portal.run("environment", "add", "torch", folder)
    script = "command -v python; launch; touch $VIRTUAL_ENV/x 2>/dev/null || echo read-only"
    log = ada.succeed(script, environment="torch")
    assert log.splitlines() == [f"{folder}/bin/python", "framework 1.0", "read-only"]


def test_scripts_run_in_an_environment_that_was_made_through_a_link(portal, ada):
    (portal.folder / "disk").mkdir()
    (portal.folder / "homes").symlink_to("disk")
    make_venv(portal.folder / "homes" / "venv")
    portal.run("environment", "add", "linked", portal.folder / "homes" / "venv")
    assert ada.succeed("launch", environment="linked") == "framework 1.0\n"


def test_the_state_folder_stays_hidden_within_an_environment(portal, ada):
    make_venv(portal.folder)
    portal.folder.chmod(0o755)
    portal.run("environment", "add", "outer", portal.folder)
    assert ada.succeed(f"launch; ls -A {portal.home}", environment="outer") == "framework 1.0\n"
