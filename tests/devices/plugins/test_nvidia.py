import os
import shutil

import psutil
import pytest

from devices.errors import Unreachable
from devices.plugins import tools
from devices.plugins.base import Card, Reading
from devices.plugins.nvidia import NvidiaPlugin, parse_report
from devices.plugins.registry import load_plugins, probe
from tests.support import shared_data, wait_for

# For each card: minor number, memory, memory used and utilization.
CAPTURES = {
    "hadoop_nodemanager_sample": ("Tesla P100-PCIE-12GB", [(0, 12193, 0, 0), (1, 12193, 0, 10.3)]),
    "pai_out_of_order": (
        "Tesla K80",
        [(1, 11441, 587, 99), (2, 11441, 587, 99), (3, 11441, 0, 0), (0, 11441, 0, 0)],
    ),
    "pai_outdated_gpu": ("GeForce GT 730", [(0, None, None, None)]),
    "pai_sample": ("GeForce GTX 1070", [(0, 8112, 2028, 100), (1, 8114, 4057, 98)]),
    "pai_sample_ecc_unsupported": ("GeForce RTX 2080 Ti", [(0, 10989, 0, 0), (1, 10989, 0, 0)]),
    "telegraf_a100-sxm4-v12": ("NVIDIA A100-SXM4-80GB", [(1, 81920, 50, None)]),
    "telegraf_dual_a5000-v13": ("NVIDIA RTX A5000", [(1, 24564, 22437, 0), (0, 24564, 17253, 0)]),
    "telegraf_gtx-1070-ti": ("GeForce GTX 1070 Ti", [(None, 4096, 42, 0)]),
    "telegraf_rtx-3080-v13": ("NVIDIA GeForce RTX 3080", [(0, 10240, 9184, 65)]),
    "telegraf_tesla-t4": ("Tesla T4", [(0, 15360, 1032, 0)]),
    "telegraf_tesla_p4": ("GRID P4-1Q", [(None, 1024, 807, 0)]),
}


def report(total="100 MiB", used="40 MiB", utilization="7 %", process="python"):
    return f"""<?xml version="1.0" ?>
<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">
<nvidia_smi_log><gpu id="0">
  <product_name>Test card</product_name><uuid>GPU-1</uuid><minor_number>3</minor_number>
  <fb_memory_usage><total>{total}</total><used>{used}</used></fb_memory_usage>
  <utilization><gpu_util>{utilization}</gpu_util></utilization>
  <processes><process_info><process_name>{process}</process_name></process_info></processes>
</gpu></nvidia_smi_log>
""".encode("latin-1")


CARD = Card("GPU-1", "Test card", index=0, minor=3, memory_mib=100, reading=Reading(7, 40))


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    """Puts a stand-in on a PATH that holds no real NVIDIA tool."""
    for program in ("cat", "sleep"):
        (tmp_path / program).symlink_to(shutil.which(program))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(tools, "_stuck", {})

    def install(output=b"", then=""):
        (tmp_path / "output").write_bytes(output)
        script = tmp_path / "nvidia-smi"
        script.write_text(f'#!/bin/sh\n[ "$*" = "-x -q" ] && cat "{tmp_path}/output"\n{then}\n')
        script.chmod(0o755)

    return install


@pytest.mark.parametrize("name", CAPTURES)
def test_a_real_report_is_read(nvidia_smi, name):
    model, facts = CAPTURES[name]
    nvidia_smi(shared_data(f"nvidia/xml/{name}.xml").read_bytes())
    cards = NvidiaPlugin().discover()
    assert [
        (card.minor, card.memory_mib, card.reading.memory_used_mib, card.reading.utilization)
        for card in cards
    ] == facts
    assert [(card.index, card.model) for card in cards] == [(n, model) for n in range(len(facts))]
    assert len({card.uuid for card in cards}) == len(facts)
    assert {"MIG" in card.unusable for card in cards} == {"a100" in name}


@pytest.mark.parametrize(
    ("name", "temperature_c", "power_w"),
    [
        ("telegraf_tesla-t4", 40, 26.78),
        ("telegraf_a100-sxm4-v12", 27, 67.03),
        ("telegraf_rtx-3080-v13", 27, 142.33),
        ("telegraf_tesla_p4", None, None),
    ],
)
def test_sensors_are_read_from_each_generation_of_driver(name, temperature_c, power_w):
    [card] = parse_report(shared_data(f"nvidia/xml/{name}.xml").read_bytes())
    assert (card.reading.temperature_c, card.reading.power_w) == (temperature_c, power_w)


@pytest.mark.parametrize("value", ["N/A", "Not Supported", "[Unknown Error]", "", "-1 %"])
def test_a_card_that_reports_nothing_is_usable_and_reads_as_unknown(value):
    [card] = parse_report(report(total=value, used=value, utilization=value))
    assert (card.memory_mib, card.reading, card.unusable) == (None, Reading(), "")


def test_an_impossible_reading_is_unknown():
    [card] = parse_report(report(used="17592186044415 MiB", utilization="255 %"))
    assert card.reading == Reading()


def test_a_strangely_named_process_hides_no_card():
    assert parse_report(report(process="tr\xe9in\x1b[0m")) == [CARD]


def test_a_warning_beside_the_report_hides_no_card(nvidia_smi):
    nvidia_smi(report() + b"WARNING: infoROM is corrupted at gpu 0000:00:04.0\n", then="exit 14")
    assert NvidiaPlugin().discover() == [CARD]


@pytest.mark.parametrize("output", [b"", b"<html></html>", report()[:-40], report(process="<")])
def test_a_garbled_report_is_no_evidence_that_cards_have_gone(output):
    with pytest.raises(Unreachable, match="nvidia-smi"):
        parse_report(output)


def test_a_machine_without_nvidia_smi_has_no_cards_and_no_problem(nvidia_smi):
    findings = probe({"nvidia": NvidiaPlugin()})
    assert (findings.cards, findings.problems) == ({"nvidia": []}, {})


def test_a_failing_tool_is_quoted_and_harms_no_other_plugin(nvidia_smi):
    nvidia_smi(b"Failed to initialize NVML: Driver/library version mismatch", then="exit 18")
    findings = probe(load_plugins(simulated_gpus=2))
    assert "version mismatch" in findings.problems["nvidia"]
    assert {name: len(cards) for name, cards in findings.cards.items()} == {"simulated": 2}


def test_a_hung_tool_is_given_up_on_and_killed(nvidia_smi, monkeypatch):
    nvidia_smi(then="exec sleep 600")
    with monkeypatch.context() as patch:
        patch.setattr(tools, "TIMEOUT_SECONDS", 0.2)
        assert "gave no answer" in probe({"nvidia": NvidiaPlugin()}).problems["nvidia"]
    hung = psutil.Process(tools._stuck["nvidia-smi"].pid)
    wait_for(lambda: hung.status() == psutil.STATUS_ZOMBIE)
    nvidia_smi(report())
    assert NvidiaPlugin().discover() == [CARD]


def test_no_second_probe_starts_while_one_is_stuck_in_the_driver(nvidia_smi, monkeypatch):
    nvidia_smi(then="exec sleep 600")
    monkeypatch.setattr(tools, "TIMEOUT_SECONDS", 0.2)
    # Only a driver can make a process outlive KILL, so here the signal is withheld.
    monkeypatch.setattr("subprocess.Popen.kill", lambda process: None)
    probe({"nvidia": NvidiaPlugin()})
    stuck = tools._stuck["nvidia-smi"]
    try:
        assert "still stuck" in probe({"nvidia": NvidiaPlugin()}).problems["nvidia"]
    finally:
        os.kill(stuck.pid, 9)
        stuck.wait()


def test_a_task_gets_its_cards_by_uuid_and_their_files_by_minor_number():
    cards = [Card("GPU-a", "T4", index=0, minor=1), Card("GPU-b", "T4", index=2, minor=3)]
    access = NvidiaPlugin().access(cards)
    assert access.variables == {"CUDA_VISIBLE_DEVICES": "GPU-a,GPU-b"}
    assert [path for path in access.files if path[-1].isdigit()] == ["/dev/nvidia1", "/dev/nvidia3"]
    assert {"/dev/nvidiactl", "/dev/nvidia-uvm"} <= set(access.files)
