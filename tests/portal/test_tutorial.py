"""Types the commands of docs/tutorial.md into one shell, and compares what they print."""

import re
import subprocess
import sys

import pytest

from tests.running_portal import ForkedPortal
from tests.support import ROOT

SHOWN_URL = "http://127.0.0.1:8000"
NEXT = "-- the next command --"


def steps():
    """Each command, with the lines that are shown under it."""
    blocks = re.findall(r"```console\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S)
    for step in re.split(r"^\$ ", "".join(blocks), flags=re.M)[1:]:
        command, *shown = step.replace("\\\n", "").splitlines()
        yield command, [line for line in shown if line]


@pytest.mark.slow
def test_the_tutorial_prints_what_it_shows(tmp_path):
    (checkout := tmp_path / "checkout").mkdir()
    (checkout / "examples").symlink_to(ROOT / "examples")
    (checkout / ".venv").symlink_to(sys.prefix)
    script = "".join(f"{command}\necho {NEXT} $?\n" for command, _ in steps())
    with ForkedPortal(tmp_path / "portal", GPUYARD_LOCAL_CPUS="2") as portal:
        own = {"HOME": str(tmp_path), "XDG_CONFIG_HOME": str(tmp_path / "config")}
        own["GPUYARD_URL"] = ""
        script = script.replace(SHOWN_URL, portal.url)
        printed = subprocess.run(
            ["bash", "-c", f"exec 2>&1\n{script}"],
            cwd=checkout,
            env=portal.variables | own,
            stdout=subprocess.PIPE,
            text=True,
            timeout=600,
        ).stdout.replace(portal.url, SHOWN_URL)

    results = re.findall(rf"(.*?){NEXT} (\d+)\n", printed, re.S)
    for (command, shown), (output, _) in zip(steps(), results, strict=True):
        lines = iter(output.splitlines())
        for line in shown:
            pattern = ".*".join(map(re.escape, line.split("…")))
            found = line == "…" or any(re.fullmatch(pattern, each) for each in lines)
            assert found, f"`{command}` did not print `{line}`:\n{output}"
    failed = [step[0] for step, (_, code) in zip(steps(), results, strict=True) if code != "0"]
    assert failed == ["gpuyard run --wait -- python train.py"]
