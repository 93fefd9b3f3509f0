"""What a poll makes of captures from other clusters, and of hardware that the sandbox lacks."""

import re

import pytest

from devices.node_states import NodeState
from jobs.engines.inventory import UNNAMED
from jobs.engines.slurm import reasons
from jobs.engines.slurm.polling import jobs
from tests.slurm.replay import MARK, NOW, WAITING, Replay, large
from tests.support import shared_data


def seen_of(replay):
    return replay.backend().site.last_poll


def holders(node):
    return [" ".join(slot.holders) for slot in node.slots]


def test_osc_s_nodes_have_664_gpus_of_which_627_are_in_use():
    replay = Replay()
    for row in shared_data("slurm/osc_sinfo_gres.txt").read_text().splitlines():
        name, gres, used, _ = row.split()
        replay.node(name, Gres=gres, GresUsed=used)
    nodes = seen_of(replay).nodes
    slots = [slot for node in nodes for slot in node.slots]
    assert (len(nodes), len(slots), {slot.model for slot in slots}) == (298, 664, {"a100"})
    assert sum(slot.holders == [UNNAMED] for slot in slots) == 627
    assert sum(node.used.get("gpu", 0) for node in nodes) == 627
    assert "gpfs" not in nodes[0].total


def test_a_job_on_a_range_of_eight_nodes_holds_64_gpus():
    shown = shared_data("slurm/gcm_scontrol_multi_node.txt").read_text()
    hosts = "node[1433,1787,1795,1854,1889-1890,1968-1969]"
    listed = WAITING._replace(id="8401413", state="RUNNING", hosts=hosts, start="1731433958")
    [placement] = jobs.read_placements(shown, "", [listed]).values()
    assert [host[4:] for host, _ in placement] == re.findall(r"\d+", hosts)
    assert [gres.indexes for _, (gres,) in placement] == [tuple(range(8))] * 8


@pytest.mark.parametrize(("release", "start"), [("22.05", 1798676888), ("24.11", 1798677663)])
def test_the_captures_of_each_release_give_the_same_picture(release, start, monkeypatch):
    folder, replay = shared_data(f"slurm/sandbox-{release}"), Replay()
    monkeypatch.setattr("time.time", lambda: start)
    replay.printed["node"] = (folder / "scontrol-nodes.txt").read_text()
    shown = (folder / "scontrol-job.txt").read_text()
    replay.printed["job"] = shown.replace("SubmitTime=", f"SubmitTime={MARK}")
    columns = ("label", "user", "state", "reason", "start", "tres", "per_node", "hosts")
    for row in (folder / "squeue.txt").read_text().splitlines()[1:]:
        number, *fields = row.split("|")
        replay.job(int(number), **dict(zip(columns, fields, strict=True)))
    seen = seen_of(replay)
    assert [[slot.model for slot in node.slots] for node in seen.nodes] == [
        ["a100"] * 4,
        ["a100", "a100", "v100", "v100"],
        ["t4", "t4", "1g.10gb", "1g.10gb"],
    ]
    # Only job 2's record was captured. On n3, the first card is taken by a shard.
    assert list(map(holders, seen.nodes)) == [
        [UNNAMED, "2", "2", ""],
        ["2", "2", UNNAMED, ""],
        [UNNAMED, UNNAMED, UNNAMED, ""],
    ]
    assert sum(work.gpus for work in seen.running) == 8
    assert [(w.label, w.jobs, w.gpus, w.position, bool(w.expected_at)) for w in seen.waiting] == [
        ("6", 1, 4, 1, True),
        ("7", 1, 4, 2, True),
        ("8", 1, 0, None, False),
        ("17_[0-5%1]", 6, 0, None, False),
    ]
    assert not any("Slurm gives the reason" in work.why for work in seen.waiting)


@pytest.mark.parametrize(
    ("given", "state", "word"),
    [
        ("MIXED+PLANNED", NodeState.RUNNING, "running"),
        ("IDLE+RESERVED", NodeState.RUNNING, "reserved"),
        ("MIXED+DRAIN", NodeState.DRAINING, "draining"),
        ("IDLE+DRAIN+NOT_RESPONDING", NodeState.DRAINING, "drained"),
        ("DOWN", NodeState.OFF, "down"),
        ("DOWN+NOT_RESPONDING", NodeState.LOST, "down"),
        ("ALLOCATED+NOT_RESPONDING", NodeState.LOST, "not responding"),
        ("IDLE+CLOUD+POWERED_DOWN+NOT_RESPONDING", NodeState.OFF, "powered down"),
        ("IDLE+DRAIN+INVALID_REG", NodeState.UNHEALTHY, "invalid"),
    ],
)
def test_a_node_s_state(given, state, word):
    replay = Replay()
    replay.node("n1", State=given)
    [node] = seen_of(replay).nodes
    assert (node.state, node.shown_state) == (state, word)


def test_shards_and_mps_share_a_card_and_uncounted_gpus_are_not_free():
    replay = Replay()
    replay.node("n1", Gres="gpu:t4:3,shard:t4:6,mps:300", GresUsed="gpu:t4:0(IDX:N/A),mps:30")
    replay.node("n2", Gres="gpu:3", GresUsed="gpu:2")
    replay.job(1, "shard:1(0/2,0/2,1/2)", hosts="n1")
    replay.job(2, "shard:1(IDX:2)", hosts="n1")
    replay.job(3, "mps:30(IDX:1)", hosts="n1")
    assert list(map(holders, seen_of(replay).nodes)) == [["", "3", "1 2"], [UNNAMED, UNNAMED, ""]]


def test_cards_are_asked_for_again_until_a_restarted_controller_tells_them():
    replay = Replay()
    replay.node("n1", Gres="gpu:a100:3", GresUsed="gpu:a100:3", AllocTRES="gres/gpu=1")
    replay.job(1, "gpu:a100:1(IDX:2)", hosts="n1")
    replay.printed["job"] = replay.text_of("job").replace("gpu:a100:1(IDX:2)", "")
    backend = replay.backend()
    with replay.answering():
        assert holders(backend.poll(None).nodes[0]) == [UNNAMED, "", ""]
        replay.printed.clear()
        assert holders(backend.poll(None).nodes[0]) == ["", "", "1"]


def test_slices_that_alternate_keep_the_types_that_jobs_have_shown():
    replay, gres = Replay(), "gpu:3g.40gb:2,gpu:1g.10gb:2"
    replay.node("n1", Gres=gres, GresUsed="gpu:3g.40gb:0(IDX:N/A),gpu:1g.10gb:1(IDX:1)")
    backend = replay.backend()
    replay.node("n1", Gres=gres, GresUsed="gpu:3g.40gb:0(IDX:N/A),gpu:1g.10gb:0(IDX:N/A)")
    with replay.answering():
        [node] = backend.poll(backend.site.last_poll).nodes
    assert [slot.model for slot in node.slots] == ["3g.40gb", "1g.10gb"] * 2


@pytest.mark.parametrize(
    ("gres_conf", "minors"),
    [
        ("{line}[2-3]", [2, 3]),
        ("{line}3 # Cores=0\n{line}0", [3, 0]),
        ("AutoDetect=nvml\n{line}[0-1] AutoDetect=off", [0, 1]),
        ("AutoDetect=nvml\n{line}[0-1]", None),
        ("NodeName=n1 AutoDetect=nvml\n{line}[0-1]", None),
        ("Name=gpu Type=a100 File=/dev/nvidia[0-1]", None),
        ("Include more.conf\n{line}[0-1]", None),
        ("{line}[0-2]", None),
        ("{line}[1-0", None),
        ("NodeName=n1 Name=gpu Type=a100 File=/dev/dri/renderD[128-129]", None),
    ],
)
def test_minor_numbers_are_given_only_where_they_are_certain(gres_conf, minors):
    line = "NodeName=n[1-2] Name=gpu Type=a100 File=/dev/nvidia"
    replay = Replay(gres_conf=gres_conf.format(line=line))
    replay.node("n1", Gres="gpu:a100:2")
    assert [slot.minor for slot in seen_of(replay).nodes[0].slots] == (minors or [None, None])


def test_gpus_are_counted_where_slurm_does_not_account_for_them():
    replay, plain = Replay(), "cpu=4,mem=1G,node=2"
    replay.job(1, tres=plain, per_node="gres:gpu:a100:2", nodes="2-4")
    replay.job(2, tres=plain, per_task="gres/gpu=1", tasks="3", label="2_[0-8:2,11%2]")
    replay.job(3, tres=plain, per_job="gres/gpu:5", start=str(NOW + 365 * 86400))
    waiting = seen_of(replay).waiting
    assert [(work.gpus, work.jobs) for work in waiting] == [(4, 1), (3, 6), (5, 1)]
    assert waiting[2].estimated_start is None


@pytest.mark.parametrize("nodes", [1, 10])
def test_the_calls_do_not_grow_with_the_cluster_and_cards_are_asked_for_once(nodes):
    replay = large(nodes, jobs=20 * nodes)
    backend = replay.backend()
    with replay.answering():
        first = backend.poll(None)
        replay.calls.clear()
        assert backend.poll(first).nodes == first.nodes
        assert replay.calls == {"node": 1, "partition": 1, "squeue": 1}
        host = first.nodes[0].name  # Requeued, and started again on another card.
        replay.job(1, "gpu:a100:1(IDX:1)", hosts=host, start=str(NOW))
        del replay.jobs[2]
        assert holders(backend.poll(first).nodes[0])[:3] == [UNNAMED, "1", "3"]


@pytest.mark.parametrize(
    ("reason", "words"),
    [
        ("ReqNodeNotAvail, UnavailableNodes:n[1,3]", "not available: n[1,3]."),
        ("ReqNodeNotAvail, Reserved for maintenance", "maintenance begins"),
        ("AssocGrpGRESMinutes", "its account past its limit on GPU time (AssocGrpGRESMinutes)."),
        ("QOSMaxJobsPerUserLimit", "its owner past their limit on running jobs"),
        ("QOSMaxWallDurationPerJobLimit", "its QOS's limit on time for one job"),
        ("MaxGRESPerAccount", "its account past its limit on GPUs"),
        ("QOSMinGRES", "less than its QOS's minimum of GPUs"),
        ("FedJobLock", "Slurm gives the reason “FedJobLock”."),
    ],
)
def test_reasons_in_words(reason, words):
    assert words in reasons.in_words(reason)
