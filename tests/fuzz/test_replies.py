"""What vendor tools and Hadoop answer."""

import json
from contextlib import suppress
from dataclasses import asdict
from types import SimpleNamespace

import pytest
from hypothesis import example, given

from devices.errors import Unreachable
from devices.plugins.amd import amd_smi, common, rocm_smi
from devices.plugins.nvidia import mig, report
from devices.topology import parse_matrix
from jobs.engines.base import read_report
from jobs.engines.folder import AttemptFolder
from jobs.engines.yarn.appmaster.status import parse_status
from jobs.engines.yarn.hadoop.activities import parse_activities
from jobs.engines.yarn.hadoop.applications import parse_applications
from jobs.engines.yarn.hadoop.node_devices import parse_gpus, parse_pluggable_devices
from jobs.engines.yarn.hadoop.nodes import parse_nodes
from jobs.engines.yarn.hadoop.queues import parse_queues
from jobs.engines.yarn.hadoop.replies import decode
from jobs.engines.yarn.hadoop.transport import interpret
from jobs.runner.yarn.tokens import hdfs_token_in
from tests.devices.plugins import stand_ins
from tests.fuzz.damage import damaged_bytes, damaged_text, damaged_tree, words
from tests.fuzz.effort import fuzzing
from tests.support import ROOT

REPORT = stand_ins.report(
    stand_ins.sliced_gpu([stand_ins.mig_device(0)], processes=stand_ins.process(7, "a", instance=1))
)
MATRIX = """\tGPU0\tGPU1\tNIC0\tCPU Affinity\tNUMA Affinity
GPU0\t X \tNV2\tPIX\t0-19\t0
GPU1\tNV2\t X \tSYS\t20-39\t1
NIC0\tPIX\tSYS\t X
  NIC0: mlx5_0
"""
SIZE = {"value": 1024, "unit": "MB"}
# One answer that serves each of the tool's commands.
AMD_SMI = [
    {"gpu": 0, "asic": {"asic_serial": "0xAB", "market_name": "MI210"}, "vram": {"size": SIZE}}
    | {"bus": {"bdf": "0000:83:00.0"}, "numa": {"node": 0}, "mem_usage": {"used_vram": "9 MB"}}
    | {"process_list": [{"process_info": {"pid": 7}}], "links": [{"gpu": 1, "link_type": "XGMI"}]},
    {"gpu": 1},
]
ROCM_SMI = {
    "card0": {
        "Unique ID": "0xab",
        "PCI Bus": "0000:83:00.0",
        "VRAM Total Memory (B)": "1073741824",
    },
    "card1": {"GPU use (%)": "7", "(Topology) Numa Node": "0"},
    "system": {"(Topology) Link type between DRM devices 0 and 1": "PCIE"},
}
RECORDED = ROOT / "tests/jobs/engines/yarn/hadoop/recorded/3.4.3"
HADOOP = {
    "apps": parse_applications,
    "app-activities": lambda reply: parse_activities(reply, 0),
    "node-gpus": parse_gpus,
    "node-npus": parse_pluggable_devices,
    "nodes": parse_nodes,
    "scheduler": parse_queues,
}
CONTAINER = {"id": "c", "task": 0, "node": "n", "node_http": "n:8042", "granted_at": 1.7e9}
CONTAINER |= {"launched_at": 1.7e9, "released_at": None, "last_seen_at": None, "lost": False}
STATUS = {"format": 1, "phase": "running", "updated_at": 1.7e9, "round": 1, "retry_at": None} | {
    "stop": {"cause": "failed", "task": 0, "message": "m"},
    "containers": [CONTAINER | {"exit_status": 1, "diagnostics": ""}],
    "advice": {"first_in_line": True, "avoid": ["n"]},
}
RESULT = {"reason": "launch", "exit_code": 1, "exited_at": 1.7e9, "ended_at": 1.7e9, "message": "m"}
TOKENS = b"HDTS\0\1\1a\x0b\0\1o\1r\0\0\x8e\x03\xe8\0\1p\x15HDFS_DELEGATION_TOKEN\1s"


def check_cards(cards):
    for card in cards:
        assert card.uuid and 0 <= card.share <= 1 and 0 <= (card.reading.utilization or 0) <= 100
        json.dumps(asdict(card), allow_nan=False)


def read_nvidia(output, listing):
    slices = mig.parse_list(listing)
    for gpu in report.parse(output):
        if card := report.card(gpu, 0):
            check_cards(mig.family(card, gpu, slices.get(card.uuid, [])))


@fuzzing(20)
@given(damaged_bytes(REPORT))
def test_nvidia_smi_s_report(output):
    with suppress(Unreachable):
        read_nvidia(output, stand_ins.listing("3g.40gb"))


@fuzzing(20)
@given(damaged_text(stand_ins.listing("1c.3g.40gb")))
def test_nvidia_smi_s_list_of_slices(listing):
    read_nvidia(REPORT, listing)


@fuzzing(20)
@given(damaged_text(MATRIX))
def test_nvidia_smi_s_topology(text):
    with suppress(Unreachable):
        assert parse_matrix(text, {0: "a", 1: "b"}).cost("a", "b") > 0


@pytest.mark.parametrize(("tool", "sample"), [(amd_smi, AMD_SMI), (rocm_smi, ROCM_SMI)])
def test_amd_s_tools(tool, sample):
    def read(output):
        def run(*command, **options):
            return output

        check_cards(cards := common.identified(tool.cards(run)))
        if tool is amd_smi:
            tool.readings(run, cards)
        return tool.topology(run, cards)

    @fuzzing(20)
    @given(damaged_tree(sample).map(as_json) | damaged_bytes(as_json(sample)))
    def read_damaged(output):
        with suppress(Unreachable):
            read(output)

    assert read(as_json(sample)).links
    read_damaged()


def as_json(tree):
    return json.dumps(tree).encode()


@pytest.mark.parametrize("name", HADOOP)
def test_hadoop_s_replies(name):
    """Real ones, cut down to the keys that are read, so that the damage falls where it counts."""
    asked = set()

    class Watched(dict):
        def __getitem__(self, key):
            asked.add(key)
            return super().__getitem__(key)

        def get(self, key, default=None):
            asked.add(key)
            return super().get(key, default)

    def cut_down(pairs):
        return {key: value for key, value in pairs.items() if key in asked}

    whole = json.dumps(decode((RECORDED / f"{name}.json").read_bytes()))
    assert HADOOP[name](json.loads(whole, object_hook=Watched))

    @fuzzing(10)
    @given(damaged_tree(json.loads(whole, object_hook=cut_down)).map(as_json) | words)
    def read(content):
        with suppress(Unreachable):
            interpret("Hadoop", content, lambda text: HADOOP[name](decode(text)))

    read()


@fuzzing(20)
@given(damaged_bytes(TOKENS))
def test_a_container_s_tokens(content):
    assert hdfs_token_in(TOKENS).life_seconds == 1
    with suppress(ValueError):
        hdfs_token_in(content)


def is_storable(found):
    return (
        "\\u0000"
        not in json.dumps(asdict(found), default=str, ensure_ascii=False).encode().decode()
    )


@fuzzing(30)
@example(as_json(STATUS | {"advice": {"first_in_line": True, "avoid": ["\0\udc80"]}}))
@given(damaged_tree(STATUS).map(as_json) | damaged_bytes(as_json(STATUS)))
def test_the_application_master_s_status(content):
    assert parse_status(as_json(STATUS)).containers
    try:
        status = parse_status(content)
    except ValueError:
        return
    assert is_storable(status)


@fuzzing(30)
@example(as_json(RESULT | {"message": "\0\udc80"}))
@given(damaged_tree(RESULT).map(as_json) | damaged_bytes(as_json(RESULT)))
def test_a_task_s_result(content):
    def read(content):
        return read_report(AttemptFolder(SimpleNamespace(read=lambda *_: [content])), 0)

    assert read(as_json(RESULT)).result.failed
    assert is_storable(read(content))
