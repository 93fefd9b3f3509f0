"""`gpuyard devices`: the board, in a terminal."""

from typing import Any

import click

from portal.cli.connection import call, every
from portal.cli.terminal import json_option, print_json, print_table, say, some_of

UNKNOWN = "not reported"


@click.command()
@click.option("--cluster")
@click.option("--model", help="Its name, or words of it, such as A100.")
@click.option("--state", help="Such as free, idle, outside, unhealthy or missing.")
@click.option("--team", help="The holder's.")
@click.option("--memory", metavar="SIZE", help="At least this on a card, such as 40G.")
@click.option("--free", is_flag=True, help="Say where you can run now, by model and memory.")
@click.option("--gpus", type=click.IntRange(1), help="As --free, with this many on one machine.")
@json_option
def devices(as_json: bool, free: bool, **filters: Any) -> None:
    """List every device and who holds it, or where you can run now."""
    if free or filters["gpus"]:
        if filters["state"] or filters["team"]:
            raise click.UsageError("--state and --team do not apply to cards that are free.")
        found = call("GET", "devices/free/", params=filters)
        return print_json(found) if as_json else _print_free(found, any(filters.values()))
    cards = list(every("devices/", **filters, limit=1000))
    if as_json:
        return print_json(cards)
    if not cards:
        return click.echo("No device matches." if any(filters.values()) else "No devices.")
    rows = [["Node", "#", "Model", "State", "Use", "Memory", "Holder", "Notes"]]
    for card in sorted(cards, key=lambda card: (card["cluster"], card["node"])):
        rows.append(_row(card, "" if card["index"] is None else str(card["index"])))
        rows += [_row(part, "slice") for part in card["slices"]]
    print_table(rows)


def _print_free(found: dict[str, Any], is_filtered: bool) -> None:
    rows = [
        [
            (offer["model"] or UNKNOWN) + " (simulated)" * offer["simulated"],
            UNKNOWN if offer["memory_gib"] is None else f"{offer['memory_gib']} GiB",
            offer["free"],
            offer["cluster"],
            offer["how"],
            some_of([f"{place['node']} ({place['free']})" for place in offer["nodes"]]),
        ]
        for offer in found["results"]
    ]
    if rows:
        print_table([["Model", "Memory", "Free", "Cluster", "To use them", "Machines"], *rows])
    else:
        say("Nothing like that is free now." if is_filtered else "No GPU is free now.")
    if left_out := [f"{count:,} {why}" for why, count in found["left_out"].items()]:
        say(f"Not counted: {'; '.join(left_out)}.", err=True)


def _row(device: dict[str, Any], number: str) -> list[str]:
    use, used, total = device["utilization"], device["memory_used_mib"], device["memory_mib"]
    notes = [
        device["job"] and f"job {device['job']}",
        device["why"],
        *(fault["text"] for fault in device["faults"] if not fault["unfit"]),
        device["stale"] and f"last read {device['read_at']}",
        device["simulated"] and "simulated",
    ]
    memory = "/".join(f"{round(mib / 1024, 1):g}" for mib in (used, total) if mib is not None)
    return [
        f"{device['cluster']}/{device['node']}",
        number,
        device["model"],
        device["state"],
        UNKNOWN if use is None else f"{use:.0f}%",
        UNKNOWN if used is None else f"{memory} GiB",
        ", ".join(dict.fromkeys(holder["user"] for holder in device["holders"])),
        "; ".join(note.removesuffix(".") for note in notes if note),
    ]
