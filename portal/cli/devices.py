"""`gpuyard devices`: the board, in a terminal."""

from typing import Any
from urllib.parse import parse_qsl, urlsplit

import click

from portal.cli.client import _print_json, json_option, printable
from portal.cli.connection import call

UNKNOWN = "not reported"


@click.command()
@click.option("--cluster")
@click.option("--model", help="Its whole name.")
@click.option("--state", help="Such as free, idle, outside, unhealthy or missing.")
@click.option("--team", help="The holder's.")
@json_option
def devices(as_json: bool, **filters: Any) -> None:
    """List every device, and who holds it."""
    answer = call("GET", "devices/", params={**filters, "limit": 1000})
    cards = answer["results"]
    while answer["next"]:
        # Only its query: behind a proxy, the host in `next` need not be one that we can reach.
        answer = call("GET", "devices/", params=parse_qsl(urlsplit(answer["next"]).query))
        cards += answer["results"]
    if as_json:
        return _print_json(cards)
    if not cards:
        return click.echo("No device matches." if any(filters.values()) else "No devices.")
    rows = [["Node", "#", "Model", "State", "Use", "Memory", "Holder", "Notes"]]
    for card in cards:
        rows.append(_row(card, "" if card["index"] is None else str(card["index"])))
        rows += [_row(part, "slice") for part in card["slices"]]
    # Not a table that wraps: one line a device can be searched with grep, and 4,000 are quick.
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    click.echo("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows))


def _row(device: dict[str, Any], number: str) -> list[str]:
    use, used, total = device["utilization"], device["memory_used_mib"], device["memory_mib"]
    notes = [
        device["job"] and f"job {device['job']}",
        device["why"],
        device["stale"] and f"last read {device['read_at']}",
        device["simulated"] and "simulated",
    ]
    memory = "/".join(f"{round(mib / 1024, 1):g}" for mib in (used, total) if mib is not None)
    cells = [
        f"{device['cluster']}/{device['node']}",
        number,
        device["model"],
        device["state"],
        UNKNOWN if use is None else f"{use:.0f}%",
        UNKNOWN if used is None else f"{memory} GiB",
        device["holder"]["user"] if device["holder"] else "",
        "; ".join(filter(None, notes)),
    ]
    return [printable(cell) for cell in cells]
