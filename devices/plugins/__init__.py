"""Device plugins: each finds one vendor's devices and says what a task needs to use them."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from devices.errors import Refused, Unreachable
from devices.plugins.base import Card, Plugin
from devices.plugins.nvidia import NvidiaPlugin
from devices.plugins.simulated import SimulatedPlugin


@dataclass(frozen=True)
class Findings:
    cards: dict[str, list[Card]] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)


def load_plugins(simulated_gpus: int = 0) -> dict[str, Plugin]:
    plugins: list[Plugin] = [NvidiaPlugin(), SimulatedPlugin(simulated_gpus)]
    return {plugin.name: plugin for plugin in plugins}


def probe(plugins: Iterable[Plugin]) -> Findings:
    """Ask every plugin. One that fails is reported, and harms no other."""
    findings = Findings()
    for plugin in plugins:
        try:
            findings.cards[plugin.name] = plugin.discover()
        except (Unreachable, Refused) as error:
            findings.problems[plugin.name] = str(error)
    return findings
