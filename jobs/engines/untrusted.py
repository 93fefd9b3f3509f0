"""Reads JSON from an attempt's folder, where on a cluster the job's own user can write."""

import json
import re
from typing import Any

UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def load_untrusted(content: bytes | str) -> Any:
    """Text that a database would refuse, and so the attempt's end with it, is mended."""
    return _mended(json.loads(content))


def _mended(value: Any) -> Any:
    match value:
        case str():
            return UNSTORABLE.sub("\ufffd", value)
        case list():
            return [_mended(each) for each in value]
        case dict():
            return {_mended(key): _mended(each) for key, each in value.items()}
    return value
