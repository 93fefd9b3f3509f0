"""Chooses what leaves an account's cache of job files on a cluster."""

from collections.abc import Callable, Iterator, Mapping


def to_evict(
    sizes: Mapping[str, int], cap_bytes: int, last_use: Callable[[str], float | None]
) -> Iterator[str]:
    """The least recently used names, each of which starts with a digest, until the rest fit.

    `last_use` takes a digest, and gives None for one that a job still needs.
    """
    excess = sum(sizes.values()) - cap_bytes
    digests = {name: name.partition(".")[0] for name in sizes} if excess > 0 else {}
    for name in sorted(digests, key=lambda name: last_use(digests[name]) or 0):
        if excess > 0 and last_use(digests[name]) is not None:
            yield name
            excess -= sizes[name]
