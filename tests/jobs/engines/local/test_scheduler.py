import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from devices.plugins.simulated import simulated_topology
from jobs.engines.local.scheduler import (
    Card,
    Chooser,
    Need,
    Room,
    Shortage,
    need_of,
    place,
    schedule,
)
from jobs.spec import GPU, Resources


def machine_with(*models, cpus=8, memory_mib=32768):
    cards = (Card(f"GPU-{index}", GPU, model) for index, model in enumerate(models))
    return Room(cpus, memory_mib, tuple(cards))


def gpus(count, model=None):
    return Need(1, 1024, {GPU: count}, model)


def uuids(placed):
    return [[card.uuid for card in cards] for cards in placed]


FOUR = machine_with(*["Tesla T4"] * 4)


@pytest.mark.parametrize(
    ("resources", "cpus", "memory_mib"),
    [
        ({}, 1, 2048),
        ({"gpus": 1}, 2, 8192),
        ({"gpus": 4}, 8, 32768),
        ({"gpus": 2, "cpus": 1}, 1, 16384),
        ({"gpus": 2, "memory": "1G"}, 4, 1024),
    ],
)
def test_what_is_left_out_is_the_machines_share_for_the_gpus(resources, cpus, memory_mib):
    need = need_of(Resources(**resources), FOUR)
    assert (need.cpus, need.memory_mib) == (cpus, memory_mib)


@pytest.mark.parametrize("count", [3, 7, 9])
def test_shares_that_do_not_divide_evenly_still_fill_every_gpu(count):
    machine = machine_with(*["T4"] * count, cpus=2, memory_mib=10000)
    queue = [(job, [need_of(Resources(gpus=1), machine)]) for job in range(count)]
    assert len(schedule(queue, machine, machine).starts) == count


def test_a_small_job_does_not_overtake_one_that_waits():
    decisions = schedule([(1, [gpus(3)]), (2, [gpus(2)]), (3, [gpus(1)])], FOUR, FOUR)
    assert list(decisions.starts) == [1]
    assert decisions.waiting == {2: "Next in line. Needs 2 GPUs; free now: 1."}


def test_the_queue_is_read_no_further_than_the_first_job_that_waits():
    queue = iter([(job, [gpus(4)]) for job in (1, 2, 3)])
    schedule(queue, FOUR, FOUR)
    assert [job for job, _ in queue] == [3]


def test_a_job_whose_hardware_has_gone_blocks_nobody():
    decisions = schedule([(1, [gpus(5)]), (2, [gpus(1)])], FOUR, FOUR)
    assert list(decisions.starts) == [2]
    assert decisions.waiting == {1: "Needs 5 GPUs, but the machine now has only 4."}


def test_workers_start_all_together_or_not_at_all():
    assert uuids(place([gpus(2)] * 2, FOUR)) == [["GPU-0", "GPU-1"], ["GPU-2", "GPU-3"]]
    assert place([gpus(2)] * 3, FOUR) == Shortage(GPU, 6, 4)


@pytest.mark.parametrize(
    ("need", "words"),
    [
        (Need(9, 1), ("9 CPUs", "8")),
        (Need(1, 49152), ("48 GiB of memory", "32 GiB")),
        (gpus(1, "H100"), ("1 H100 GPU", "0")),
        (Need(1, 1, {"acme.com/npu": 2}), ("2 acme.com/npu devices", "0")),
    ],
)
def test_a_shortage_is_put_in_words(need, words):
    assert place([need], FOUR).amounts() == words


@pytest.mark.parametrize(
    ("asked", "matches"),
    [
        ("a10", ["NVIDIA A10"]),
        ("L4", ["NVIDIA L4"]),
        ("A100", ["NVIDIA A100-SXM4-80GB", "NVIDIA A100-PCIE-40GB"]),
        ("A100 80GB", ["NVIDIA A100-SXM4-80GB"]),
        ("NVIDIA A100-PCIE-40GB", ["NVIDIA A100-PCIE-40GB"]),
        ("?", []),
    ],
)
def test_a_model_matches_by_whole_words(asked, matches):
    models = ("A100-SXM4-80GB", "A100-PCIE-40GB", "A10", "L40S", "L4")
    machine = machine_with(*(f"NVIDIA {model}" for model in models))
    assert [card.model for card in machine.matching(GPU, asked)] == matches


@pytest.mark.parametrize("easy", [None, "NVIDIA"])
def test_a_task_that_takes_many_models_leaves_the_rare_one_to_a_choosy_task(easy):
    machine = machine_with("NVIDIA L4", "NVIDIA A10")
    assert uuids(place([gpus(1, easy), gpus(1, "L4")], machine)) == [["GPU-1"], ["GPU-0"]]


def test_a_shortage_counts_every_task_that_wants_those_cards():
    machine = machine_with("A100 80GB", "A100 40GB")
    assert place([gpus(2, "A100"), gpus(1, "A100 80GB")], machine) == Shortage(GPU, 3, 2, "A100")


NEEDS = st.builds(
    Need,
    st.integers(1, 4),
    st.integers(1, 16384),
    st.fixed_dictionaries({GPU: st.integers(0, 2)}),
    st.sampled_from([None, "A10", "A100"]),
)


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(
    st.lists(st.sampled_from(["A10", "A100"]), max_size=6),
    st.lists(st.lists(NEEDS, min_size=1, max_size=3), max_size=10),
    st.randoms(),
)
def test_any_queue_drains_in_order_within_capacity(models, jobs, random):
    machine = machine_with(*models)
    queue = dict(enumerate(jobs))
    possible = [job for job in queue if fits(jobs[job], models)]
    running, started, chooser = {}, [], chooser_for(machine)

    def free_room():
        tasks = [need for job in running for need in jobs[job]]
        held = [card for placed in running.values() for cards in placed for card in cards]
        assert len(held) == len(set(held))
        return Room(
            machine.cpus - sum(need.cpus for need in tasks),
            machine.memory_mib - sum(need.memory_mib for need in tasks),
            tuple(card for card in machine.cards if card not in held),
        )

    while True:
        for job, placed in schedule(
            list(queue.items()), machine, free_room(), chooser
        ).starts.items():
            for need, cards in zip(queue.pop(job), placed, strict=True):
                assert len(cards) == need.device_counts[GPU]
                assert all(need.gpu_model in (None, card.model) for card in cards)
            running[job] = placed
            started.append(job)
        assert min(free_room().cpus, free_room().memory_mib) >= 0
        if not running:
            break
        del running[random.choice(list(running))]
    assert started == possible


def fits(needs, models):
    def wanted(*names):
        return sum(need.device_counts[GPU] for need in needs if need.gpu_model in names)

    return (
        sum(need.cpus for need in needs) <= 8
        and sum(need.memory_mib for need in needs) <= 32768
        and wanted(None, "A10", "A100") <= len(models)
        and all(wanted(model) <= models.count(model) for model in ("A10", "A100"))
    )


def chooser_for(machine):
    return Chooser(simulated_topology([card.uuid for card in machine.cards]))


def test_a_jobs_workers_are_placed_as_one_set_and_each_gets_a_bridged_pair():
    machine = machine_with(*["T4"] * 8)
    free = Room(8, 32768, machine.cards[1:])
    placed = place([gpus(2)] * 2, free, chooser_for(machine))
    assert uuids(placed) == [["GPU-4", "GPU-5"], ["GPU-6", "GPU-7"]]


def test_spread_puts_workers_on_different_sockets():
    machine = machine_with(*["T4"] * 8)
    needs = [need_of(Resources(gpus=1), machine, "spread")] * 2
    assert uuids(place(needs, machine, chooser_for(machine))) == [["GPU-0"], ["GPU-4"]]


def test_a_lone_gpu_job_breaks_up_no_bridged_pair():
    free = Room(8, 32768, FOUR.cards[:3])
    assert uuids(place([gpus(1)], free, chooser_for(FOUR))) == [["GPU-2"]]


def test_a_role_is_placed_beside_the_rest_of_its_job():
    machine = machine_with("T4", "T4", "T4", "L4")
    placed = place([gpus(1, "T4"), gpus(1, "L4")], machine, chooser_for(machine))
    assert uuids(placed) == [["GPU-2"], ["GPU-3"]]


SLICED = Room(
    8,
    32768,
    (
        *(Card(f"MIG-{n}", GPU, "A100 MIG 1g.10gb", "nvidia", "GPU-0") for n in range(2)),
        Card("GPU-1", GPU, "A100", "nvidia"),
    ),
)


@pytest.mark.parametrize(
    ("needs", "placed"),
    [
        ([gpus(1)], [["GPU-1"]]),
        ([gpus(1, "1g.10gb")], [["MIG-0"]]),
        ([gpus(1)] * 3, [["MIG-0"], ["MIG-1"], ["GPU-1"]]),
    ],
)
def test_a_slice_is_given_when_it_is_asked_for_or_no_card_is_free(needs, placed):
    assert uuids(place(needs, SLICED, Chooser())) == placed


def test_slices_do_not_add_up_to_several_gpus_for_one_task():
    assert place([gpus(2)], SLICED).amounts() == ("2 GPUs (whole cards, not MIG slices)", "1")


def test_workers_do_not_span_vendors():
    plugins = ["nvidia", "amd", "amd"]
    machine = Room(8, 32768, tuple(Card(f"GPU-{n}", GPU, "X", p) for n, p in enumerate(plugins)))
    assert uuids(place([gpus(1)] * 2, machine)) == [["GPU-1"], ["GPU-2"]]
    assert place([gpus(3)], machine).amounts() == ("3 GPUs of one vendor", "2")
