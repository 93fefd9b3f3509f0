"""Which plugins there are, and what they find."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from devices.errors import Refused, Unreachable
from devices.plugins.base import Card, Plugin
from devices.plugins.nvidia import NvidiaPlugin
from devices.plugins.simulated import SimulatedPlugin
from devices.topology import Topology


@dataclass(frozen=True)
class Findings:
    """Each by plugin. One that could not tell has a problem, and no entry in `cards`."""

    cards: dict[str, list[Card]] = field(default_factory=dict)
    topologies: dict[str, Topology] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)  # Why it found nothing, if all is well.


def load_plugins(simulated_gpus: int = 0) -> dict[str, Plugin]:
    return {"nvidia": NvidiaPlugin(), "simulated": SimulatedPlugin(simulated_gpus)}


def probe(plugins: Mapping[str, Plugin]) -> Findings:
    """Ask every plugin. One that fails is reported, and harms no other."""
    findings = Findings()
    for name, plugin in plugins.items():
        try:
            findings.cards[name] = list(plugin.discover())
            findings.topologies[name] = plugin.topology(findings.cards[name])
        except (Unreachable, Refused) as error:
            findings.problems[name] = str(error)
    return findings
