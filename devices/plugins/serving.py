"""The plugin's side of a call. As a program, it answers one call for an installed plugin."""

import json
import os
import pickle
import pkgutil
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from devices.errors import Refused, Unreachable
from devices.plugins.base import Absent, Incomplete, Plugin


def answer(make: Callable[[], Plugin], call: str, arguments: tuple[Any, ...]) -> bytes:
    """JSON, whatever the plugin does, so that none of its objects travels any further."""
    try:
        return _encode(_reply(make(), call, arguments))
    except (Unreachable, Refused) as error:
        return _encode({"error": str(error) or f"`{call}` failed, and did not say why."})
    except (Exception, SystemExit) as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{os.path.basename(place.filename)}, line {place.lineno}"
        return _encode({"error": f"`{call}` raised {type(error).__name__}: {error} ({where})."})


def _reply(plugin: Plugin, call: str, arguments: tuple[Any, ...]) -> dict[str, Any]:
    if not isinstance(plugin, Plugin):
        raise Refused("Its entry point must name a subclass of devices.plugins.Plugin.")
    if call != "discover":
        return {"value": getattr(plugin, call)(*arguments)}
    try:
        return {"resource": plugin.resource, "value": plugin.discover()}
    except Absent as why:
        return {"value": [], "note": str(why)}
    except Incomplete as why:
        return {"resource": plugin.resource, "value": why.cards, "problem": str(why)}


def _encode(reply: dict[str, Any]) -> bytes:
    return json.dumps(reply, default=_plain, ensure_ascii=False).encode(errors="replace")


def _plain(value: object) -> object:
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterable) and not isinstance(value, bytes):
        return list(value)
    raise Refused(f"It returned nonsense: a value of the type {type(value).__name__}.")


def main() -> None:
    target, call, arguments = pickle.load(sys.stdin.buffer)
    with open(os.dup(1), "wb") as reply:
        os.dup2(2, 1)  # What the plugin prints must not end up in its answer.
        reply.write(answer(lambda: pkgutil.resolve_name(target)(), call, arguments))
    os._exit(0)  # A vendor's library may have left threads that never end.


if __name__ == "__main__":
    main()
