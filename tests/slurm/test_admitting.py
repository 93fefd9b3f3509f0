"""The size that a job gets on Slurm, what is refused, and what a waiting job is told."""

from dataclasses import replace

import pytest

from jobs.engines.backend import Waiting
from jobs.engines.base import Handle, Observation
from jobs.engines.slurm.facts import facts_of
from jobs.spec import parse_spec
from tests.slurm.replay import NOW, Replay


def lab(**config):
    replay = Replay(config)
    replay.partition("main", "a[1-2],t1", Default="YES", MaxTime="1-00:00:00", PriorityTier=2)
    replay.partition("low", "a[1-2]", MaxNodes=1, PreemptMode="REQUEUE")
    replay.partition("old", "t1", State="DRAIN")
    replay.node("a1", Partitions="main,low", AvailableFeatures="ib")
    replay.node("a2", Partitions="main,low", State="IDLE+DRAIN", CPUEfctv=60, ThreadsPerCore=2)
    small = {"CPUEfctv": 8, "RealMemory": 33000, "MemSpecLimit": 1000, "Partitions": "main,old"}
    replay.node("t1", Gres="gpu:t4:2,npu:2", State="IDLE+POWERED_DOWN", **small)
    return replay


def spec_of(**keys):
    sizes = ("gpus", "gpu_model", "cpus", "memory", "devices")
    resources = {key: keys.pop(key) for key in sizes if key in keys}
    return parse_spec({"command": "true", "resources": resources, **keys})


@pytest.mark.parametrize(
    ("config", "asked", "size"),
    [
        ({}, {"gpus": 1}, (4, 16000)),
        ({}, {"gpus": 1, "gpu_model": "A100"}, (6, 64000)),  # Whole cores of a2.
        ({}, {"gpus": 8}, (60, 512000)),
        ({}, {"gpus": 1, "cpus": 16, "memory": "1G"}, (16, 1024)),
        ({}, {}, (1, 2048)),
        ({"JobDefaults": "DefCpuPerGPU=3,DefMemPerGPU=900"}, {"gpus": 2}, (6, 1800)),
        ({"DefMemPerCPU": "500"}, {"gpus": 1}, (4, 2000)),
        ({"MaxMemPerCPU": "1000"}, {"gpus": 1}, (4, 4000)),
        ({"SelectTypeParameters": "CR_CORE"}, {"gpus": 1, "memory": "1G"}, (4, 0)),
    ],
)
def test_a_worker_s_size(config, asked, size):
    assert lab(**config).backend().size_of(spec_of(**asked).tasks()[0]) == size


def test_memory_is_not_asked_of_nodes_that_were_given_none():
    replay = Replay()
    replay.node("n1", RealMemory=1)
    backend, spec = replay.backend(), spec_of(gpus=1, memory="8G")
    assert backend.needs_of(spec) == [{"gpu": 1, "cpus": 8}]
    assert not list(backend.refusals(spec, backend.site.last_poll))


@pytest.mark.parametrize(
    ("asked", "key", "words"),
    [
        ({"gpus": 8, "workers": 2, "time_limit": "24h"}, None, ""),  # A drained node counts.
        ({"gpus": 2, "gpu_model": "Tesla T4", "devices": {"acme.com/npu": 2}}, None, ""),
        ({"queue": "nope"}, "queue", "Choose from: main, low."),
        ({"queue": "old"}, "queue", "No partition named old takes jobs"),
        ({"queue": "main,low"}, "queue", "Give one name"),
        ({"account": "a b"}, "account", "Give one name"),
        ({"node_label": "ib|x"}, "node_label", "Give one name"),
        ({"node_label": "nvlink"}, "node_label", "Features: ib."),
        ({"node_label": "ib", "gpus": 8, "workers": 2}, "workers", "room for 1"),
        (
            {"time_limit": "25h"},
            "time_limit",
            "1d at most. Lower `time_limit`. It fits with",
        ),
        ({"gpus": 9}, "resources.gpus", "the largest node has 8"),
        ({"gpus": 3, "gpu_model": "t4"}, "resources.gpus", "the largest node has 2"),
        ({"gpus": 1, "gpu_model": "A10"}, "resources.gpu_model", "Choose from: a100, t4."),
        ({"gpus": 1, "gpu_model": "t4", "queue": "low"}, "resources.gpu_model", "set to: main."),
        ({"cpus": 65}, "resources.cpus", "the largest node has 64"),
        ({"memory": "1T"}, "resources.memory", "the largest node has 500"),
        ({"devices": {"fpga": 1}}, "resources.devices", "a GRES named fpga"),
        ({"gpus": 8, "workers": 2, "queue": "low"}, "workers", "1 node at most"),
        ({"workers": 4, "placement": "spread"}, "workers", "only 3 can take one"),
        ({"execution": "opportunistic"}, "execution", "ask an admin"),
    ],
)
def test_what_could_never_run_is_refused(asked, key, words):
    backend = lab().backend()
    refused = dict(backend.refusals(spec_of(**asked), backend.site.last_poll))
    assert list(refused) == [key] * bool(key)
    assert words in refused.get(key, "")


def test_an_opportunistic_job_is_held_against_the_partition_that_it_will_get():
    backend = lab().backend(opportunistic_partition="low", opportunistic_qos="spare")

    def refused(**asked):
        spec = spec_of(execution="opportunistic", **asked)
        return list(dict(backend.refusals(spec, backend.site.last_poll)))

    assert refused(queue="low", time_limit="3d") == []
    assert refused(queue="main", qos="high") == ["queue", "qos"]
    assert refused(gpus=1, gpu_model="t4") == ["resources.gpu_model"]


@pytest.mark.parametrize(
    ("asked", "found"),
    [
        ("A100", "a100"),
        ("NVIDIA A100-SXM4-40GB", "a100"),
        ("NVIDIA A100-SXM4-80GB", "a100_80gb"),
        ("NVIDIA GeForce RTX 3090", "rtx3090"),
        ("H100 NVL", "nvidia_h100_nvl"),
        ("H100", None),
        ("A10", None),
    ],
)
def test_a_model_is_found_among_slurm_s_types(asked, found):
    replay = Replay()
    for name in ("a100", "a100_80gb", "rtx3090", "nvidia_h100_nvl", "nvidia_h100_pcie"):
        replay.node(name, Gres=f"gpu:{name}:1")
    assert facts_of(replay.backend().site.last_poll).gpu_type(asked) == found


def told(replay, job):
    backend = replay.backend()
    seen = backend.site.last_poll
    nodes = [replace(n, gpu_models=frozenset(s.model for s in n.slots)) for n in seen.nodes]
    return backend.waits(seen.model_copy(update={"nodes": nodes}), [job], [])[job.job_id]


def test_a_waiting_job_is_told_its_reason_its_place_and_slurm_s_estimate():
    replay = lab()
    replay.job(7, start=str(NOW + 3600))
    replay.job(8, priority="200", label="8_[1-5]")
    replay.job(9, priority="300", reason="Dependency")
    observed = Observation("scheduled", [], waiting="Priority")
    wait = told(replay, Waiting(1, spec_of(), Handle("f", 1, "7"), observed))
    assert wait.why == "Jobs of higher priority are ahead of it. It is number 6 in partition main."
    assert (wait.position, wait.estimated_start.timestamp()) == (6, NOW + 3600)


def test_a_job_that_is_being_typed_is_told_what_it_would_wait_for():
    def outlook(**asked):
        wait = told(replay, Waiting(0, spec_of(**asked), is_hypothetical=True))
        return f"{wait.why} {wait.sooner}".strip()

    replay = lab()
    replay.node("a1", Partitions="main,low", GresUsed="gpu:a100:7(IDX:0-6)")
    replay.job(1, "gpu:a100:7(IDX:0-6)", hosts="a1", partition="low")
    assert outlook(gpus=2) == ""  # Slurm would power t1 up.
    assert outlook(gpus=2, gpu_model="a100") == (
        "Needs 2 GPUs; free now: 1. Slurm may make room by preempting jobs in low. "
        "With 1 GPU it would start now."
    )
    assert outlook(workers=3, placement="spread").startswith("Needs 3 nodes")
    replay.job(2, reason="Resources")
    assert outlook(gpus=1).startswith("There is room, but 1 job waits in partition main")
