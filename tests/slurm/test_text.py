"""The forms in which Slurm prints things."""

from datetime import UTC, datetime

import pytest

from jobs.engines import hostlists
from jobs.engines.slurm import text
from jobs.engines.slurm.text import Gres


@pytest.mark.parametrize(
    ("written", "hosts"),
    [
        ("", ""),
        ("gpu[08-11,3],login", "gpu08 gpu09 gpu10 gpu11 gpu3 login"),
        ("r[1-2]n[9-10].lab  b, c", "r1n9.lab r1n10.lab r2n9.lab r2n10.lab b c"),
    ],
)
def test_ranges_of_hosts_are_expanded_in_order(written, hosts):
    assert hostlists.expand(written) == hosts.split()


@pytest.mark.parametrize(
    ("written", "problem"),
    [
        ("n[1-3", "no partner"),
        ("n[3-1]", "rising"),
        ("n[a-c]", "rising"),
        ("n[]", "rising"),
        ("n[0-999999999999999999]", "more than 100,000"),
        ("n" + "[0-9]" * 6, "more than 100,000"),
        ("n" * 1000 + "[1-99999]", "too long"),
    ],
)
def test_a_bad_range_is_refused_before_it_is_expanded(written, problem):
    with pytest.raises(ValueError, match=problem):
        hostlists.expand(written)


def test_rows_are_found_by_counting_fields():
    assert list(text.rows("1~a|b\n2~\n3~~\n", "~", 2)) == [["1", "a|b\n2"], ["3", ""]]
    with pytest.raises(ValueError, match="columns"):
        list(text.rows("1~a~\n2~cut sh", "~", 2))


def test_times_and_their_lengths():
    at = datetime(2026, 12, 31, 0, 28, 8, tzinfo=UTC)
    assert text.moment("1798676888") == text.moment("2026-12-31T00:28:08") == at
    assert {text.moment(each) for each in ("None", "Unknown", "N/A", "0")} == {None}
    lengths = {"5": 300, "5:07": 307, "01:00:07": 3607, "2-1": 176400, "1-00:01:01": 86461}
    assert {each: text.seconds(each) for each in lengths} == lengths
    assert text.seconds("UNLIMITED") is None


def test_typed_and_untyped_gpus_count_once():
    both = text.tres("cpu=4,mem=1.50G,node=2,gres/gpu:a100=3,gres/gpu=4,gres/shard=1")
    assert (both.cpus, both.memory_mib, both.nodes, both.gpus) == (4, 1536, 2, 4)
    assert (both.gpu_types, both.gres) == ({"a100": 3}, {"gpu": 4, "shard": 1})
    assert text.tres("gres/gpu:a100=1,gres/gpu:t4=2,gres/gpumem=3G").gpus == 3
    assert text.tres("").gpus == 0


@pytest.mark.parametrize(
    ("written", "entries"),
    [
        ("(null)", []),
        ("gpu:a100:2(S:2,7),vis", [Gres("gpu", "a100", 2), Gres("vis", "", 1)]),
        ("gpfs:ess:no_consume:1", [Gres("gpfs", "ess", 1, is_consumed=False)]),
        ("gpu:1g.10gb:3(IDX:0-1,3)", [Gres("gpu", "1g.10gb", 3, (0, 1, 3))]),
        ("gpu:(null):0(IDX:N/A)", [Gres("gpu", "", 0)]),
        ("gpu:2080:2,mps:1K", [Gres("gpu", "2080", 2), Gres("mps", "", 1024)]),
        ("shard:t4:1(0/2,1/2)", [Gres("shard", "t4", 1, shares=(0, 1))]),
        ("gres/gpu:a100=2,gres:gpu", [Gres("gpu", "a100", 2), Gres("gpu", "", 1)]),
        ("gpu(CNT:2)", [Gres("gpu", "", 2)]),
    ],
)
def test_generic_resources(written, entries):
    assert list(text.gres(written)) == entries
