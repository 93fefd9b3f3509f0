"""Lists of hosts with ranges, as Slurm, pdsh and people write them: `gpu[01-12,15],login`."""

import math
import re
from itertools import product

MOST_HOSTS = 100_000
MOST_CHARACTERS = 300_000
_IPV6 = re.compile(r"\[([0-9a-f.]*+:[0-9a-f.]*+:[0-9a-f:.]*+)\]", re.IGNORECASE)
_NAME = re.compile(r"(?:[^\s,\[\]]|\[[^\[\]]*\])+")
_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")
_LONGEST_NAME = 400  # With its ranges left out. That of a host has at most 253 characters.


def tidy(typed: str) -> str:
    """A list as people paste it, on one line and with its ranges kept. Raises `ValueError`."""
    if len(typed) > MOST_CHARACTERS:
        raise ValueError(f"That is more than {MOST_CHARACTERS:,} characters. Use ranges.")
    text = re.sub(r"(?<![^\s,;\ufeff])#.*", "", typed)
    text = re.sub(r"\{(\d+)\.\.(\d+)\}", r"[\1-\2]", text)  # As shells write a range.
    return ",".join(filter(None, re.split(r"""[\s,;'"\ufeff]+""", text)))


def addresses(typed: str, most: int) -> list[str]:
    """As `expand`, but the brackets of an IPv6 address hold no range."""
    names = expand(_IPV6.sub(r"<\1>", tidy(typed)), most)
    return [re.sub(r"<(.*)>", r"[\1]", name) for name in names]


def expand(text: str, most: int = MOST_HOSTS) -> list[str]:
    """In the order given. Commas or spaces part names. Raises `ValueError`, with a sentence."""
    if re.search(r"[\[\]]", _NAME.sub("", text)):
        raise ValueError("A bracket has no partner. Write a range as gpu[01-12].")
    hosts: list[str] = []
    for name in _NAME.findall(text):
        parts = re.split(r"[\[\]]", name)
        if len("0".join(parts[::2])) > _LONGEST_NAME:
            raise ValueError(f"{name[:40]}... is too long for a host's name.")
        ranges = [list(map(_numbers, part.split(","))) for part in parts[1::2]]
        count = math.prod(sum(len(numbers) for numbers, _ in each) for each in ranges)
        if len(hosts) + count > most:
            raise ValueError(f"That is more than {most:,} hosts.")
        choices = [[part] for part in parts]
        choices[1::2] = [[f"{n:0{width}}" for span, width in each for n in span] for each in ranges]
        hosts += map("".join, product(*choices))
    return hosts


def _numbers(text: str) -> tuple[range, int]:
    """With the width to which zeros pad them."""
    if found := _RANGE.fullmatch(text.strip()):
        first, last = found[1], found[2] or found[1]
        if int(first) <= int(last):
            return range(int(first), int(last) + 1), len(first)
    raise ValueError(f"[{text[:40]}] is not a rising range of numbers, such as [01-12].")
