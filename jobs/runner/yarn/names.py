"""HDFS refuses some names that Linux allows, such as `12:30.pt`. Outputs are stored escaped."""

import re
from urllib.parse import quote, unquote

UNSAFE = re.compile(r"[%:\x00-\x1f\udc80-\udcff]|(?<![^/])\.(?=snapshot(/|$))")


def stored_path(path: str) -> str:
    return UNSAFE.sub(lambda m: quote(m[0], errors="surrogateescape").replace(".", "%2E"), path)


def real_path(stored: str) -> str:
    return unquote(stored, errors="surrogateescape")
