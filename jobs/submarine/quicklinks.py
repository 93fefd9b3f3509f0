"""`--quicklink LABEL=http://INSTANCE:PORT` as an entry of `links`."""

import re
from collections.abc import Mapping

QUICKLINK = re.compile(r"([^=]+)=(https?://)([^:/\s]+)(:[0-9]{1,5}(?:[/?#]\S*)?)")


def read_quicklink(text: str, counts: Mapping[str, int]) -> tuple[str, str]:
    """Raises ValueError. `counts` has the number of tasks in each role."""
    if not (match := QUICKLINK.fullmatch(text)):
        raise ValueError("Write LABEL=http://INSTANCE:PORT, such as Notebook=http://master-0:8888.")
    label, scheme, instance, rest = match.groups()
    tasks = {
        _instance(role, rank): f"{role}-{rank}"
        for role, count in counts.items()
        for rank in range(count)
    }
    if instance not in tasks:
        some = ", ".join(list(tasks)[:8]) + ", …" * (len(tasks) > 8)
        raise ValueError(f"This job has no instance {instance}. It has {some}.")
    return label, f"{scheme}{tasks[instance]}{rest}"


def _instance(role: str, rank: int) -> str:
    """Submarine called the first worker `master-0`, and counted the others from 0."""
    if role != "worker":
        return f"{role}-{rank}"
    return f"worker-{rank - 1}" if rank else "master-0"
