"""HDFS refuses some names that Linux allows, such as `12:30.pt`. Outputs are stored escaped."""

import re
from urllib.parse import quote, unquote

# HDFS has no links. One is kept as a file that holds its destination, under its name and this,
# which no escaped name can hold.
LINK_SUFFIX = "%link"
UNSAFE = re.compile(r"[%:\x00-\x1f\udc80-\udcff]|(?<![^/])\.(?=snapshot(/|$))")


def stored_path(path: str) -> str:
    return UNSAFE.sub(lambda m: quote(m[0], errors="surrogateescape").replace(".", "%2E"), path)


def real_path(stored: str) -> str:
    return unquote(stored, errors="surrogateescape")
