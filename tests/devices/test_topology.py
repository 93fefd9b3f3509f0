import random
from collections import Counter
from itertools import combinations

import pytest

from devices.errors import Unreachable
from devices.plugins.simulated import simulated_topology
from devices.topology import Topology, link_cost, parse_matrix, pick
from tests.support import shared_data

CAPTURES = {
    "dgx1_layout_8gpu_4nic": (8, {"SYS": 12, "NV1": 8, "NV2": 8}, 4, "20-39,60-79", None),
    "4xK80_pcie": (4, {"NODE": 6}, 0, "0-11", None),
    "8xH100_nvswitch": (8, {"NV18": 28}, 0, "52-103", "1"),
    "linux_h100-mig_590.48.01": (1, {}, 0, "0-19", "0"),
}
LINKS = ["NV18", "NV12", "NV4", "NV2", "NV1", "PIX", "PXB", "PHB", "NODE", "SYS"]


def captured(name):
    text = shared_data(f"nvidia/topo/{name}.txt").read_text()
    return parse_matrix(text, {index: f"card{index}" for index in range(8)})


def cost(topology, cards):
    return sum(link_cost(topology.link(*pair)) for pair in combinations(cards, 2))


def assert_as_good_as_brute_force(topology, free, count):
    pairs = {pair: cost(topology, pair) for pair in combinations(free, 2)}
    costs = [sum(map(pairs.get, combinations(cards, 2))) for cards in combinations(free, count)]
    for placement, best in {"pack": min(costs), "spread": max(costs)}.items():
        chosen = {free[n] for n in pick(topology, free, count, placement)}
        assert (len(chosen), cost(topology, chosen)) == (count, best)


@pytest.mark.parametrize("name", CAPTURES)
def test_a_real_matrix_is_read(name):
    topology = captured(name)
    cards = list(topology.links)
    pairs = Counter(topology.link(*pair) for pair in combinations(cards, 2))
    nearest = topology.cpus[cards[-1]], topology.numa.get(cards[-1])
    assert (len(cards), pairs, len(topology.nics), *nearest) == CAPTURES[name]


def test_network_cards_go_by_the_names_in_the_legend():
    text = (
        "\tGPU0\tNIC0\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\n"
        "GPU0\t X \tPXB\t\t\t\tN/A\nNIC0\tPXB\t X \t\n\nNIC Legend:\n\n  NIC0: mlx5_0\n"
    )
    assert parse_matrix(text, {0: "a"}) == Topology(links={"a": {}}, nics={"mlx5_0": {"a": "PXB"}})


def test_what_is_no_matrix_is_quoted():
    with pytest.raises(Unreachable, match="Not Supported"):
        parse_matrix("Not Supported", {0: "a"})


def test_links_rank_in_nvidias_order():
    costs = [link_cost(link) for link in LINKS]
    assert costs == sorted(set(costs))


@pytest.mark.parametrize("name", CAPTURES)
def test_every_choice_on_a_real_machine_is_as_good_as_brute_force(name):
    topology = captured(name)
    for size in range(1, len(topology.links) + 1):
        for free in combinations(topology.links, size):
            for count in range(1, size + 1):
                assert_as_good_as_brute_force(topology, free, count)


@pytest.mark.parametrize("count", [2, 8])
def test_the_choice_among_sixteen_cards_is_still_exact(count):
    chance, cards = random.Random(count), [f"card{n}" for n in range(16)]
    links = {a: {b: chance.choice(LINKS) for b in cards if a < b} for a in cards}
    assert_as_good_as_brute_force(Topology(links=links), cards, count)


def test_a_machine_too_large_to_search_still_gets_whole_sockets_or_all_of_them():
    cards = [f"card{n}" for n in range(40)]
    topology = simulated_topology(cards)
    sockets = [{n // 4 for n in pick(topology, cards, 8, how)} for how in ("pack", "spread")]
    assert list(map(len, sockets)) == [2, 8]
