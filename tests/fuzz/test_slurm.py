"""What Slurm's commands print, and ranges of hosts as people type them."""

import json
from contextlib import suppress

import pytest
from hypothesis import given

from devices.errors import Unreachable
from jobs.engines import hostlists
from jobs.spec import parse_spec
from tests.fuzz.damage import damaged_text, words
from tests.fuzz.effort import fuzzing
from tests.slurm.replay import MARK, Replay

SPEC = parse_spec({"command": "true", "workers": 2, "resources": {"gpus": 1}})


def lab():
    replay = Replay({"JobDefaults": "DefCpuPerGPU=2"}, "NodeName=n1 Name=gpu File=/dev/nvidia[0-1]")
    replay.partition("main", "n[1-2]", Default="YES", MaxTime="1-00:00:00", MaxNodes=2)
    used = "gpu:t4:1(IDX:0),shard:t4:1(0/2,1/2)"
    replay.node("n1", Gres="gpu:t4:2(S:0),shard:t4:4", GresUsed=used, Reason="hot [root@1]")
    replay.job(1, "gpu:t4:1(IDX:0)", hosts="n1")
    replay.job(2, label="2_[0-9:2%1]", reason="QOSMaxGRESPerUser")
    return replay


@pytest.mark.parametrize("command", ["node", "partition", "squeue", "job", "config", "cat"])
def test_a_poll_gives_what_can_be_stored_or_says_that_it_cannot_read(command):
    @fuzzing(30)
    @given(damaged_text(lab().text_of(command)))
    def read(printed):
        replay = lab()
        replay.printed[command] = printed
        with suppress(Unreachable):
            backend = replay.backend()
            seen = backend.site.last_poll
            assert "\\u0000" not in json.dumps(seen.model_dump(mode="json"))
            assert all(0 <= n < 2**31 for node in seen.nodes for n in node.total.values())
            assert all(work.since_at or not work.since for work in seen.waiting)
            list(backend.refusals(SPEC, seen))

    read()


@fuzzing(30)
@given(words, words, words)
def test_nothing_that_a_user_writes_stops_a_poll(name, account, start):
    replay = lab()
    record = replay.text_of("job").replace(MARK, "").replace("IDX:0", "IDX:1")
    replay.job(3, hosts="n1", name=name + record, account=account + record)
    replay.job(4, start=start, time_limit=start, tres=name, per_node=account, label=f"4_[{name}]")
    slots = replay.backend().site.last_poll.nodes[0].slots
    assert [slot.holders for slot in slots] == [["1"], ["unnamed"]]


@fuzzing(50)
@given(damaged_text("gpu[01-12,15],r[1-2]n[3-4].lab login"))
def test_a_list_of_hosts(written):
    with suppress(ValueError):
        hosts = hostlists.expand(written, most=100)
        assert len(hosts) <= 100 and not set("".join(hosts)) & set("[], ")
