"""Numbers as vendor tools print them."""

import re


def number(*texts: object, most: float = 2**30) -> float | None:
    """The first that is a possible amount, such as `12.5 W`. `N/A` and its like are not."""
    for text in texts:
        match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)(?: \S+)?\s*", str(text))
        if match and float(match[1]) <= most:
            return float(match[1])
    return None


def whole(*texts: object, most: float = 2**30) -> int | None:
    found = number(*texts, most=most)
    return None if found is None else int(found)
