"""What the exporters' series say."""

import pytest

from devices.errors import Unreachable
from jobs.engines.sources import series, urls
from jobs.engines.sources.base import Holder
from jobs.engines.sources.exporter import Exporter
from tests.exporters import dcgm, page, uuid_of
from tests.support import shared_data

EXPORTER = Exporter(urls.of_exporters("typed-name")[0])
UUID = uuid_of("a", 0)
ZEROS = "GPU-00000000-0000-0000-0000-000000000000"


def host_of(*cards):
    [host] = EXPORTER.hosts_in(page(*cards))
    return host


def captured(name):
    [host] = EXPORTER.hosts_in(shared_data(f"exporters/{name}.prom").read_bytes())
    return host


def smi(labels=(), **values):
    labels = {"uuid": UUID.removeprefix("GPU-"), **dict(labels)}
    return [(f"nvidia_smi_{name}", labels, value) for name, value in values.items()]


def test_capture_of_dcgm_exporter_on_kubernetes():
    host = captured("dcgm_8xh100_kubernetes")
    assert host.host == "gpu-node-1"
    assert [(c.index, c.model, c.reading.utilization) for c in host.cards] == [
        (index, "NVIDIA H100 80GB HBM3", 0) for index in range(8)
    ]
    first, pod = host.cards[0], "vllm-agg-0-vllmdecodeworker-s65j5"
    assert first.uuid == "GPU-c4529c8d-69c4-b61d-e0bc-7b2460096005"
    assert (first.reading.power_w, first.reading.temperature_c) == (113.611, 30)
    assert host.holders == {
        first.uuid: [Holder(f"dynamo-workload/{pod}", pod, group="dynamo-workload")]
    }
    assert {(c.memory_mib, c.reading.memory_used_mib) for c in host.cards} == {(None, None)}
    [finding] = series.checks("Exporters", [host])
    assert "memory of 8 of 8 cards" in finding.text


def test_captures_of_nvidia_gpu_exporter():
    host = captured("nvidia_gpu_exporter_h100-80gb-hbm3")
    [card] = host.cards
    assert (host.host, card.uuid, card.model) == ("typed-name", ZEROS, "NVIDIA H100 80GB HBM3")
    reading = card.reading
    assert (reading.utilization, reading.memory_used_mib, card.memory_mib) == (100, 19818, 81559)
    assert (reading.power_w, reading.faults, card.sliced) == (631.95, (), False)
    assert [(p.pid, p.memory_mib) for p in reading.processes][-1] == (11345, 15690)

    [card] = captured("nvidia_gpu_exporter_h100-mig").cards
    assert (card.sliced, card.reading.utilization, card.reading.power_w) == (True, None, 433.78)


NOW = {"UUID": UUID, "gpu": "0", "hostname": "a", "pod": "p", "namespace": "n"}
OLD = {"uuid": UUID, "gpu": "0", "Hostname": "a", "pod_name": "p", "pod_namespace": "n"}
SPELLINGS = {
    "4.9": (
        NOW,
        "DCGM_FI_DEV_",
        {"GPU_UTIL_RATIO": 0.57, "FB_USED_BYTES": 2**30, "FB_CAPACITY_BYTES": 81559 << 20}
        | {"GPU_TEMP_CELSIUS": 40, "BOARD_POWER_WATTS": 70.5},
    ),
    "3": (
        NOW,
        "DCGM_FI_DEV_",
        {"GPU_UTIL": 57, "FB_USED": 1024, "FB_FREE": 80000, "FB_RESERVED": 535}
        | {"GPU_TEMP": 40, "POWER_USAGE": 70.5},
    ),
    "1": (
        OLD,
        "dcgm_",
        {"gpu_utilization": 57, "fb_used": 1024, "fb_free": 80535}
        | {"gpu_temp": 40, "power_usage": 70.5},
    ),
}


@pytest.mark.parametrize("release", SPELLINGS)
def test_every_release_of_dcgm_exporter_reads_alike(release):
    labels, prefix, values = SPELLINGS[release]
    host = host_of([(prefix + name, labels, value) for name, value in values.items()])
    [card] = host.cards
    assert (host.host, card.uuid, card.memory_mib) == ("a", UUID, 81559)
    assert list(vars(card.reading).values())[:4] == [57, 1024, 40, 70.5]
    assert host.holders == {UUID: [Holder("n/p", "p", group="n")]}


@pytest.mark.parametrize(
    "blank", [0x7FFFFFF0, 0x7FFFFFFFFFFFFFF2, 2.0**47, "NaN", "+Inf", -1, "FAILED", None]
)
def test_a_missing_figure_is_unknown(blank):
    names = "GPU_UTIL FB_USED FB_FREE GPU_TEMP POWER_USAGE ECC_DBE_VOL_TOTAL ROW_REMAP_FAILURE"
    [card] = host_of(dcgm("a", 0, also=dict.fromkeys(names.split(), blank))).cards
    assert card.reading.is_blank
    assert (card.memory_mib, card.reading.faults, card.reading.processes) == (None, (), None)


def test_a_time_sliced_card_counts_once_with_all_its_holders():
    parts = [dcgm("a", 0, 30, 100, pod=pod, namespace="n", vgpu=pod) for pod in "qp"]
    host = host_of(*parts, dcgm("a", 0, 60, 200), dcgm("a", 1, hpc_job="77"))
    figures = [(c.reading.utilization, c.reading.memory_used_mib, c.memory_mib) for c in host.cards]
    assert figures == [(60, 200, 81559), (0, 0, 81559)]
    assert [[each.id for each in own] for own in host.holders.values()] == [["n/p", "n/q"], ["77"]]


def test_slices_are_parts_of_one_card():
    def piece(gi, profile, free, **labels):
        labels |= {"GPU_I_ID": gi, "GPU_I_PROFILE": profile}
        own = dcgm("a", 0, None, 10, {"FB_FREE": free, "FB_RESERVED": None}, **labels)
        return [*own, ("DCGM_FI_PROF_GR_ENGINE_ACTIVE", own[0][1], 0.5)]

    host = host_of(
        piece("1", "3g.40gb", 40182, pod="p", namespace="n"),
        piece("1", "3g.40gb", 40182, pod="q", namespace="n"),
        piece("7", "1g.10gb", 9718, DCGM_FI_DEV_UUID="MIG-0a-1b"),
    )
    card, *slices = host.cards
    assert (card.sliced, card.reading.power_w, card.reading.memory_used_mib) == (True, 70.5, None)
    assert [(s.uuid, s.parent, s.share, s.memory_mib, s.reading.utilization) for s in slices] == [
        (f"MIG-{UUID}/1/0", UUID, 3 / 7, 40192, 50),
        ("MIG-0a-1b", UUID, 1 / 7, 9728, 50),
    ]
    assert slices[1].model == "NVIDIA H100 80GB HBM3 MIG 1g.10gb"
    assert {key: len(own) for key, own in host.holders.items()} == {slices[0].uuid: 2}


def test_slices_of_one_instance_share_its_memory():
    def piece(ci, profile):
        labels = {"mig_uuid": f"a{ci}", "compute_instance_id": ci, "profile": profile}
        return smi({"gpu_instance_id": "2", **labels}, mig_info=1)

    memory = smi({"gpu_instance_id": "2"}, mig_memory_total_bytes=300 << 20)
    host = host_of(
        smi(mig_mode_current=1), memory, piece("0", "1c.3g.71gb"), piece("1", "2c.3g.71gb")
    )
    assert [(c.uuid, c.share, c.memory_mib) for c in host.cards[1:]] == [
        ("MIG-a0", 1 / 7, 100),
        ("MIG-a1", 2 / 7, 200),
    ]


def test_a_device_file_is_told_only_where_it_is_not_just_the_index():
    def minors(*cards):
        return [card.minor for card in host_of(*cards).cards]

    assert minors(dcgm("a", 0), dcgm("a", 1)) == [None, None]
    assert minors(dcgm("a", 0, DCGM_FI_DEV_MINOR_NUMBER="2")) == [2]
    assert minors(dcgm("a", 0, also={"GPU_MINOR_NUMBER": 0})) == [0]
    assert minors(dcgm("a", 0), dcgm("a", 1, device="nvidia5")) == [0, 5]


@pytest.mark.parametrize(
    ("card", "faults"),
    [
        ({"XID_ERRORS": 31, "CLOCKS_EVENT_REASONS": 0x5}, []),
        ({"XID_ERRORS": 79}, [("reset", True)]),
        ({"XID_ERROR": 95, "ECC_DBE_AGG_TOTAL": 1}, [("ecc", True)]),
        ({"ECC_DBE_VOL_TOTAL": 2}, [("ecc", True)]),
        ({"RETIRED_SBE": 30, "RETIRED_DBE": 30}, [("retired_pages", True)]),
        ({"CORRECTABLE_REMAPPED_ROWS": 1}, [("remapped_rows", False)]),
        ({"ROW_REMAP_FAILED": 1, "XID_ERRORS": 63}, [("remapped_rows", True)]),
        ({"CLOCK_THROTTLE_REASONS": 0x48}, [("throttling", True)]),
        (smi(clocks_event_reasons_sw_thermal_slowdown=1), [("throttling", False)]),
        (smi(gpu_recovery_action=2), [("reset", True)]),
        (smi({"xid": "48"}, xid_errors_total=79), [("ecc", True)]),
    ],
)
def test_faults_have_the_plugins_kinds(card, faults):
    [card] = host_of(dcgm("a", 0, also=card) if isinstance(card, dict) else card).cards
    assert [(fault.kind, fault.unfit) for fault in card.reading.faults] == faults


@pytest.mark.parametrize("name", ["nvidia-dcgm-exporter-x7k2p", "3f9a0c1d2e4b", "localhost", ""])
def test_a_pod_or_a_container_does_not_name_the_machine(name):
    assert host_of(dcgm("a", 0, Hostname=name)).host == "typed-name"


def test_an_exporter_that_cannot_read_its_cards_says_so():
    host = host_of(smi(temperature_gpu=40), [("nvidia_smi_last_collect_success", {}, 0)])
    assert (host.host, host.cards, host.problem) == ("typed-name", (), series.FAILING)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"<html>\xff\x00", "tells of no GPU"),
        (b"node_load1 0.5\n", "tells of no GPU"),
        (page(dcgm("a", 0)) + b'DCGM_FI_DEV_GPU_UTIL{gpu="1} 3\n', "cannot be read"),
        (page(dcgm("a", 0)) + b'DCGM_FI_DEV_GPU_UTIL{gpu="1",UU', "cannot be read"),
        (page(dcgm("a", 0, pod="p" * 16_000)), "cannot be read"),
        (b"a" + b" " * 2**22, "tells of no GPU"),
        (page(*(dcgm("a", n)[:1] for n in range(2001))), "too many labels"),
    ],
    ids=range(7),
)
def test_rubbish_is_no_reading(body, words):
    with pytest.raises(Unreachable, match=words):
        EXPORTER.hosts_in(body)
