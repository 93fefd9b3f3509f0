"""Checks a plugin against its promises: `python -m devices.plugins.conformance NAME`.

It calls `release` on every device, so run it where no job is using them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

import click

from devices.errors import Unreachable
from devices.plugins.base import Card, Reading
from devices.plugins.guard import Guarded
from devices.plugins.registry import ENTRY_POINTS, load_plugins
from devices.topology import Placement, Topology


def check(name: str) -> list[str]:
    """What is wrong with the plugin of this entry point name, or at this `module:Class`."""
    plugin = Guarded(name) if ":" in name else load_plugins().get(name)
    if not plugin:
        return [f"No installed package has the entry point {name} in the group {ENTRY_POINTS}."]
    first = plugin.survey()
    if not first.cards:
        return first.problems or [
            f"It found no device, so nothing was checked. {first.note}".strip()
        ]
    failures = [*first.problems, *_wiring(first.topology or Topology())]
    cards = [card for card in first.cards if not card.sliced and not card.unusable]
    for trial in (_choices, _access, _release) if cards else ():
        try:
            failures.extend(trial(plugin, cards))
        except Unreachable as error:
            failures.append(str(error))
    if _identities(plugin.survey().cards or []) != _identities(first.cards):
        failures.append("A second `discover` found different cards. UUIDs must not change.")
    return list(dict.fromkeys(failures))


def _identities(cards: Sequence[Card]) -> dict[str, Card]:
    return {card.uuid: replace(card, reading=Reading()) for card in cards}


def _wiring(topology: Topology) -> Iterator[str]:
    for card, links in topology.links.items():
        if any(topology.link(other, card) != link for other, link in links.items()):
            yield "`topology` gives two cards a different link in each direction."


def _choices(plugin: Guarded, cards: Sequence[Card]) -> Iterator[str]:
    """Among all the cards, and among every other one, as when some are taken."""
    for resource in {card.resource for card in cards}:
        like = [card for card in cards if card.resource == resource]
        for free in (like, like[1::2]):
            for count in sorted({1, len(free) - 1} & set(range(1, len(free)))):
                for placement in get_args(Placement):
                    try:
                        plugin.choose(free, count, placement)
                    except Unreachable as error:
                        yield str(error)


def _access(plugin: Guarded, cards: Sequence[Card]) -> Iterator[str]:
    each = [plugin.access([card]) for card in cards]
    together = plugin.access(cards)
    if plugin.access(cards[:1]) != each[0]:
        yield "`access` answered differently when it was asked again."
    for card, access in zip(cards, each, strict=True):
        if each.count(access) > 1:
            yield "`access` is the same for two cards, so a task cannot tell which is its own."
        if not set(access.files) <= set(together.files):
            yield f"`access` to several cards leaves out a file of {card.uuid}."
        # A file that is not there is skipped at launch, since control files vary by driver.
        present = [path for path in map(Path, access.files) if path.exists()]
        if access.files and not present:
            yield f"None of the files of {card.uuid} exists: {', '.join(access.files)}."
        for path in present:
            if not (path.is_char_device() or path.is_block_device()):
                yield f"{path} is not a device file. Put it in `mounts`."
        for mount in access.mounts:
            if not Path(mount).exists():
                yield f"The mount {mount} does not exist."


def _release(plugin: Guarded, cards: Sequence[Card]) -> Iterator[str]:
    plugin.release(cards)
    try:
        plugin.release(cards)
    except Unreachable as error:
        yield f"`release` must be safe to repeat, but the second time: {error}"


@click.command()
@click.argument("name")
def main(name: str) -> None:
    """Check the device plugin NAME, or module:Class, on a machine whose devices are idle."""
    if failures := check(name):
        raise SystemExit("\n".join(failures))
    click.echo(f"{name} conforms.")


if __name__ == "__main__":
    main()
