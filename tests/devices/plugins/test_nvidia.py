import os
from unittest.mock import patch

import psutil
import pytest

from devices.errors import Unreachable
from devices.plugins import nvidia, tools
from devices.plugins.base import Card, Process, Reading
from devices.plugins.nvidia import NvidiaPlugin, files, mig
from devices.plugins.registry import load_plugins, probe
from tests.devices.plugins.stand_ins import (
    LOST,
    gpu,
    listing,
    mig_device,
    process,
    report,
    sliced_gpu,
)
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


PROCESS_COUNTS = {
    "pai_out_of_order": 2,
    "pai_sample": 4,
    "telegraf_dual_a5000-v13": 2,
    "telegraf_tesla-t4": 2,
    "telegraf_tesla_p4": 13,
}
CARD = Card(
    "GPU-0", "Test card", index=0, minor=0, memory_mib=100, reading=Reading(7, 40, processes=())
)


def capture(name):
    return shared_data(f"nvidia/xml/{name}.xml").read_bytes()


@pytest.fixture
def smi(vendor_tool):
    return vendor_tool("nvidia-smi")


@pytest.fixture
def cards_in(smi):
    def discover(output):
        smi.says("-x -q", output)
        return NvidiaPlugin().discover()

    return discover


def findings():
    return probe(load_plugins(simulated_gpus=2))


@pytest.mark.parametrize("name", CAPTURES)
def test_a_real_report_is_read(smi, name):
    model, facts = CAPTURES[name]
    smi.says("-x -q", capture(name))
    smi.says("-L", "")
    cards = findings().cards["nvidia"]
    assert [
        (card.minor, card.memory_mib, card.reading.memory_used_mib, card.reading.utilization)
        for card in cards
    ] == facts
    assert [(card.index, card.model) for card in cards] == [(n, model) for n in range(len(facts))]
    assert {card.sliced for card in cards} == {"a100" in name}
    assert sum(len(card.reading.processes or ()) for card in cards) == PROCESS_COUNTS.get(name, 0)
    assert not [fault for card in cards for fault in card.reading.faults if fault.unfit]


@pytest.mark.parametrize(
    ("name", "temperature_c", "power_w"),
    [
        ("telegraf_tesla-t4", 40, 26.78),
        ("telegraf_a100-sxm4-v12", 27, 67.03),
        ("telegraf_rtx-3080-v13", 27, 142.33),
        ("telegraf_tesla_p4", None, None),
    ],
)
def test_sensors_are_read_from_each_generation_of_driver(
    smi, cards_in, name, temperature_c, power_w
):
    smi.says("-L", "")
    [card] = cards_in(capture(name))
    assert (card.reading.temperature_c, card.reading.power_w) == (temperature_c, power_w)


def test_a_desktop_is_told_from_a_training_run(cards_in):
    [card] = cards_in(capture("telegraf_tesla-t4"))
    assert card.reading.processes == (
        Process(675, "/usr/lib/xorg/Xorg", 22, graphics_only=True),
        Process(5762, "python", 1005),
    )


def test_a_card_that_cannot_list_processes_does_not_claim_to_have_none(cards_in):
    [card] = cards_in(report(gpu(processes="N/A")))
    assert card.reading.processes is None


@pytest.mark.parametrize("value", ["N/A", "Not Supported", "[Unknown Error]", "", "-1 %"])
def test_a_card_that_reports_nothing_is_usable_and_reads_as_unknown(cards_in, value):
    [card] = cards_in(report(gpu(total=value, used=value, utilization=value)))
    assert (card.memory_mib, card.reading, card.unusable) == (None, Reading(processes=()), "")


def test_an_impossible_reading_is_unknown(cards_in):
    [card] = cards_in(report(gpu(used="17592186044415 MiB", utilization="255 %")))
    assert card.reading == Reading(processes=())


def test_a_strangely_named_process_hides_no_card(cards_in):
    [card] = cards_in(report(gpu(processes=process(7, "tr\xe9in\x1b[0m GPU is lost"))))
    assert ([each.pid for each in card.reading.processes], card.reading.faults) == ([7], ())


def test_a_card_on_which_computing_is_prohibited_says_so(cards_in):
    [card] = cards_in(report(gpu(more="<compute_mode>Prohibited</compute_mode>")))
    assert "nvidia-smi -c DEFAULT" in card.unusable


def nested(path, text):
    for tag in reversed(path.split("/")):
        text = f"<{tag}>{text}</{tag}>"
    return text


@pytest.mark.parametrize(
    ("path", "text", "faults"),
    [
        ("ecc_errors/volatile/double_bit/total", 1, [("ecc", True)]),
        ("ecc_errors/volatile/dram_uncorrectable", 2, [("ecc", True)]),
        ("ecc_errors/volatile/sram_uncorrectable_parity", 1, [("ecc", True)]),
        ("ecc_errors/volatile/dram_correctable", 9, []),
        ("ecc_errors/aggregate/dram_uncorrectable", 2, [("ecc", False)]),
        ("ecc_errors/aggregate/sram_threshold_exceeded", "Yes", [("ecc", True)]),
        ("ecc_errors/channel_repair_pending", "Yes", [("ecc", True)]),
        ("retired_pages/pending_retirement", "Yes", [("retired_pages", True)]),
        ("retired_pages/double_bit_retirement/retired_count", 60, [("retired_pages", True)]),
        ("remapped_rows/remapped_row_unc", 1, [("remapped_rows", False)]),
        ("remapped_rows/remapped_row_pending", "Yes", [("remapped_rows", True)]),
        ("remapped_rows/remapped_row_failure", "Yes", [("remapped_rows", True)]),
        ("clocks_event_reasons/clocks_event_reason_sw_power_cap", "Active", []),
        (
            "clocks_event_reasons/clocks_event_reason_sw_thermal_slowdown",
            "Active",
            [("throttling", False)],
        ),
        (
            "clocks_throttle_reasons/clocks_throttle_reason_hw_thermal_slowdown",
            "Active",
            [("throttling", True)],
        ),
        ("gpu_recovery_action", "Reset", [("reset", True)]),
        ("gpu_reset_status/reset_required", "Yes", [("reset", True)]),
        ("fan_speed", "GPU is lost", [("reset", True)]),
    ],
)
def test_only_a_fault_that_would_spoil_a_job_makes_a_card_unfit(cards_in, path, text, faults):
    [card] = cards_in(report(gpu(more=nested(path, text))))
    assert [(fault.kind, fault.unfit) for fault in card.reading.faults] == faults


def test_a_real_cards_old_errors_are_noted(cards_in):
    card = cards_in(capture("pai_out_of_order"))[0]
    assert [fault.text for fault in card.reading.faults] == [
        "Uncorrectable ECC errors in its life: 7.",
        "Retired memory pages: 2.",
    ]


def test_a_real_card_in_mig_mode_has_its_slices_as_children(smi, cards_in):
    parent = "GPU-513536b6-7d19-9063-b049-1e69664bb298"
    lines = "".join(f"  MIG 1g.20gb     Device  {n}: (UUID: MIG-{n})\n" for n in range(4))
    smi.says("-L", f"GPU 0: NVIDIA A100-SXM4-80GB (UUID: {parent})\n{lines}")
    card, *slices = cards_in(capture("telegraf_a100-sxm4-v12"))
    assert (card.uuid, card.sliced, card.unusable) == (parent, True, "")
    assert [(s.uuid, s.parent, s.memory_mib, s.share, s.details) for s in slices] == [
        (f"MIG-{n}", parent, 19968, 1 / 7, {"gi": str(n + 3), "ci": "0"}) for n in range(4)
    ]
    assert {(s.model, s.reading.utilization) for s in slices} == {
        ("NVIDIA A100-SXM4-80GB MIG 1g.20gb", None)
    }


@pytest.mark.parametrize(
    ("name", "profiles", "sevenths", "instances", "memory_gib"),
    [
        ("h100", "3g.40gb 2g.20gb 1g.10gb 1g.10gb", [3, 2, 1, 1], [40, 20, 10, 10], 80),
        (
            "h200",
            "1c.3g.71gb 2c.3g.71gb 2g.35gb 1g.18gb 1g.18gb",
            [1, 2, 2, 1, 1],
            [71, 71, 35, 18, 18],
            142,
        ),
    ],
)
def test_real_slices_add_up_to_one_card(
    smi, cards_in, name, profiles, sevenths, instances, memory_gib
):
    smi.says("-L", shared_data(f"nvidia/text/linux_{name}-mig_590.48.01_L.txt").read_bytes())
    devices = [mig_device(n, gib * 1024) for n, gib in enumerate(instances)]
    _, *slices = cards_in(
        report(sliced_gpu(devices, uuid="GPU-00000000-0000-0000-0000-000000000000"))
    )
    assert [each.model.split()[-1] for each in slices] == profiles.split()
    assert [each.share for each in slices] == [n / 7 for n in sevenths]
    assert sum(each.memory_mib for each in slices) == pytest.approx(memory_gib * 1024, abs=1)


def test_a_slice_has_its_own_processes_and_its_cards_faults(smi, cards_in):
    smi.says(
        "-L",
        listing("2g.12gb", "1g.6gb+me"),
    )
    sliced = sliced_gpu(
        [mig_device(0), mig_device(1)],
        model="NVIDIA A30",
        processes=process(9, "python", instance=2),
        more=nested("remapped_rows/remapped_row_pending", "Yes"),
    )
    _, *slices = cards_in(report(sliced))
    assert [(s.share, len(s.reading.processes), s.reading.faults[0].unfit) for s in slices] == [
        (0.5, 0, True),
        (0.25, 1, True),
    ]


def test_a_card_in_mig_mode_without_slices_says_what_to_do(smi, cards_in):
    smi.says("-L", "GPU 0: A (UUID: GPU-0)")
    [card] = cards_in(report(sliced_gpu([])))
    assert card.unusable == mig.NO_SLICES


def test_a_slice_is_opened_by_its_uuid_and_its_two_capability_files(smi, tmp_path, monkeypatch):
    monkeypatch.setattr(mig, "MINORS", tmp_path / "mig-minors")
    mig.MINORS.write_text(
        "config 1\ngpu0/gi3/access 30\ngpu0/gi3/ci0/access 31\n"
        "gpu1/gi3/access 165\ngpu1/gi3/ci0/access 166\ngpu1/gi3/ci1/access 167\n"
    )
    piece = Card("MIG-a", "A", index=0, minor=1, parent="GPU-0", details={"gi": "3", "ci": "1"})
    access = NvidiaPlugin().access([piece])
    assert (access.variables["CUDA_VISIBLE_DEVICES"], access.numbered) == ("MIG-a", {})
    assert [path for path in access.files if path not in files.control()] == [
        "/dev/nvidia1",
        "/dev/nvidia-caps/nvidia-cap165",
        "/dev/nvidia-caps/nvidia-cap167",
    ]


@pytest.mark.parametrize("code", [6, 15, 255])
@pytest.mark.parametrize("lost", [0, 2, 3])
def test_a_card_that_falls_off_the_bus_hides_no_other(smi, lost, code):
    smi.says("-x -q", LOST, code=code)
    for index in range(4):
        smi.says(f"-x -q -i {index}", report(gpu(index)))
    smi.says(f"-x -q -i {lost}", LOST, code=code)
    smi.says("-x -q -i 4", "No devices were found", code=6)
    found = findings()
    assert [(card.index, card.uuid) for card in found.cards["nvidia"]] == [
        (n, f"GPU-{n}") for n in range(4) if n != lost
    ]
    assert LOST in found.problems["nvidia"]


@pytest.mark.parametrize(
    ("words", "code"),
    [("Failed to initialize NVML: Driver/library version mismatch", 18), (LOST, 15)],
)
def test_a_tool_that_always_fails_is_quoted_and_no_card_counts_as_gone(smi, words, code):
    smi.says("*", words, code=code)
    found = findings()
    assert words in found.problems["nvidia"]
    assert ("nvidia" in found.cards, len(found.cards["simulated"])) == (False, 2)


def test_a_warning_beside_the_report_hides_no_card(smi):
    smi.says(
        "-x -q", report(gpu()) + b"WARNING: infoROM is corrupted at gpu 0000:00:04.0\n", code=14
    )
    assert NvidiaPlugin().discover() == [CARD]


@pytest.mark.parametrize(
    "output", [b"", b"<html></html>", report(gpu())[:-40], report(gpu(processes="<"))]
)
def test_a_garbled_report_is_no_evidence_that_cards_have_gone(cards_in, output):
    with pytest.raises(Unreachable, match="nvidia-smi"):
        cards_in(output)


def test_a_machine_without_nvidia_smi_has_no_cards_and_no_problem(vendor_tool):
    found = findings()
    assert (found.cards["nvidia"], found.problems) == ([], {})
    assert found.notes["nvidia"] == "nvidia-smi is not on PATH."


JETSON = "54d0709b-558d-5a59-9c65-0c5fc14a21a4"


@pytest.fixture
def dev(tmp_path, monkeypatch):
    def make(*names):
        for path in (tmp_path / "dev" / name for name in names):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
            path.chmod(0o666)
        return {str(tmp_path / "dev" / name) for name in names}

    monkeypatch.setattr(files, "DEV", tmp_path / "dev")
    return make


def test_a_jetsons_gpu_is_number_0_and_comes_with_its_tegra_files(cards_in, dev):
    needed = dev("nvmap", "nvgpu/igpu0/ctrl", "nvgpu/igpu0/tsg", "dri/renderD128")
    dev("nvgpu/igpu0/dbg", "nvme0")
    [card] = cards_in(report(gpu(uuid=JETSON, minor="N/A", model="Orin (nvgpu)", total="N/A")))
    access = NvidiaPlugin().access([card])
    assert (card.uuid, card.unusable) == (JETSON, "")
    assert access.variables == {"CUDA_VISIBLE_DEVICES": "0"}
    assert set(filter(os.path.exists, access.files)) == needed


def test_a_jetson_without_nvidia_smi_says_so(vendor_tool, dev):
    dev("nvmap")
    assert "JetPack 6" in findings().problems["nvidia"]


def test_every_card_that_no_job_can_get_comes_with_the_reason(smi):
    odd = [JETSON, "N/A", "[Unknown Error]"]
    smi.says("-x -q", report(gpu(0), *(gpu(n, uuid=uuid) for n, uuid in enumerate(odd, 1))))
    found = findings()
    sound, bare, nameless = found.cards["nvidia"]
    assert sound == CARD
    assert "does not begin with GPU-" in bare.unusable and "no UUID" in nameless.unusable
    assert "`[Unknown Error]` for GPU 3" in found.problems["nvidia"]


def test_under_wsl_the_tool_is_off_the_path_and_only_a_lone_card_has_a_number(smi, tmp_path):
    smi.says("-x -q", report(gpu(0, minor="N/A")))
    (tmp_path / "wsl").mkdir()
    smi.path.rename(tmp_path / "wsl/nvidia-smi")
    access = NvidiaPlugin().access(NvidiaPlugin().discover())
    assert access.variables == {"CUDA_VISIBLE_DEVICES": "0"} and "/dev/dxg" in access.files

    smi.says("-x -q", report(gpu(0, minor="N/A"), gpu(1, minor="N/A")))
    access = NvidiaPlugin().access(NvidiaPlugin().discover()[1:])
    assert (access.variables["CUDA_VISIBLE_DEVICES"], access.numbered) == ("GPU-1", {})


def test_every_call_of_nvidia_smi_has_the_time_to_start_sixteen_cards(smi):
    smi.says("*", report(sliced_gpu([])))
    with patch.object(nvidia, "run_tool", wraps=tools.run_tool) as run:
        findings()
    calls = [call for call in run.call_args_list if call.args[0] == "nvidia-smi"]
    assert [call.args[1] for call in calls] == ["-x", "-L", "topo"]
    assert all(call.kwargs["seconds"] > 16 * 3 for call in calls)


def test_the_topology_names_cards_by_index_not_by_minor_number(smi):
    smi.says("-x -q", report(*(gpu(n, minor=7 - n) for n in range(8))))
    smi.says("topo -m", shared_data("nvidia/topo/dgx1_layout_8gpu_4nic.txt").read_bytes())
    assert findings().topologies["nvidia"].link("GPU-0", "GPU-3") == "NV2"


def test_cards_are_usable_without_a_topology(smi):
    smi.says("-x -q", report(gpu(0), gpu(1)))
    smi.says("topo -m", "Failed to run topology matrix", code=255)
    found = findings()
    assert len(found.cards["nvidia"]) == 2
    assert "Failed to run topology matrix" in found.problems["nvidia"]


def test_a_hung_tool_is_given_up_on_and_killed(smi, cards_in, monkeypatch):
    smi.hangs("-x -q")
    with monkeypatch.context() as patch:
        patch.setattr(tools, "TIMEOUT_SECONDS", 0.2)
        assert "gave no answer" in findings().problems["nvidia"]
    hung = psutil.Process(tools._stuck["nvidia-smi"].pid)
    wait_for(lambda: hung.status() == psutil.STATUS_ZOMBIE)
    assert cards_in(report(gpu())) == [CARD]


def test_no_second_probe_starts_while_one_is_stuck_in_the_driver(smi, monkeypatch):
    smi.hangs("-x -q")
    monkeypatch.setattr(tools, "TIMEOUT_SECONDS", 0.2)
    # Only a driver can make a process outlive KILL, so here the signal is withheld.
    monkeypatch.setattr("subprocess.Popen.kill", lambda process: None)
    findings()
    stuck = tools._stuck["nvidia-smi"]
    try:
        assert "still stuck" in findings().problems["nvidia"]
    finally:
        os.kill(stuck.pid, 9)
        stuck.wait()


def test_a_task_gets_its_cards_by_uuid_and_their_files_by_minor_number():
    cards = [Card("GPU-a", "T4", index=0, minor=1), Card("GPU-b", "T4", index=2, minor=3)]
    access = NvidiaPlugin().access(cards)
    assert access.variables["CUDA_VISIBLE_DEVICES"] == "GPU-a,GPU-b"
    assert access.numbered == {"CUDA_VISIBLE_DEVICES": [0, 2]}
    assert [path for path in access.files if path[-1].isdigit()] == ["/dev/nvidia1", "/dev/nvidia3"]
    assert {"/dev/nvidiactl", "/dev/nvidia-uvm"} <= set(access.files)
