from devices.plugins.registry import load_plugins
from devices.plugins.simulated import SimulatedPlugin


def test_there_are_no_simulated_cards_unless_asked_for():
    assert load_plugins()["simulated"].survey().cards == []


def test_simulated_cards_are_wired_like_a_server():
    survey = load_plugins(simulated_gpus=8)["simulated"].survey()
    first, *others = (card.uuid for card in survey.cards)
    links = [survey.topology.link(first, other) for other in others]
    assert links == ["NV4", "NODE", "NODE", "SYS", "SYS", "SYS", "SYS"]


def test_simulated_cards_say_what_they_are():
    cards = SimulatedPlugin(3).discover()
    assert [(card.simulated, "Simulated" in card.model) for card in cards] == [(True, True)] * 3


def test_simulated_cards_keep_their_uuids_when_more_are_added():
    few, many = ([card.uuid for card in SimulatedPlugin(n).discover()] for n in (2, 4))
    assert many[:2] == few
    assert len(set(many)) == 4


def test_a_simulated_card_opens_no_real_device():
    plugin = SimulatedPlugin(2)
    second = plugin.discover()[1]
    access = plugin.access([second])
    assert (access.files, access.variables) == ([], {"CUDA_VISIBLE_DEVICES": second.uuid})
