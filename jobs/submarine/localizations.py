"""`--localization SOURCE:TARGET[:rw]` as an entry of `files`. No source is looked at."""

import os
import posixpath
import re
from typing import Any
from urllib.parse import unquote, urlsplit

# A URI's own colons are those of its scheme, password, IPv6 address and port.
URI = re.compile(
    r"(?P<scheme>[A-Za-z][\w+.-]*)://"
    r"(?P<host>(?:[^/@]*@)?(?:\[[^\]/]*\]|[^/:]*)(?::\d+(?=[/:]))?)(?P<path>[^:]*)"
)
SCHEMES = {name: name for name in ("hdfs", "http", "https", "s3", "s3a", "upload")} | {"s3n": "s3"}
MODES = {"rw": "rw", "wr": "rw", "ro": "ro"}
FORMAT = "Write SOURCE:TARGET or SOURCE:TARGET:rw, such as hdfs:///data:./data"


def read_localization(text: str, *, local_files: bool = True) -> dict[str, Any]:
    """Raises ValueError. A local source comes out relative, which is how a spec says `local`."""
    uri = URI.match(text)
    typed_source = uri[0] if uri else text.partition(":")[0]
    pieces = text[len(typed_source) :].rstrip(":").split(":")[1:]
    if not typed_source or len(pieces) not in (1, 2):
        raise ValueError(FORMAT)
    target, mode = (*pieces, "rw")[:2]
    _check_target(target)
    if mode not in MODES:
        raise ValueError(f"The permission is rw or ro, not {mode}.")

    if uri and uri["scheme"].lower() != "file":
        source, name = _remote(uri)
    elif local_files:
        source, name = _local(_file_path(uri) if uri else typed_source)
    else:
        raise ValueError(
            f"{typed_source} is on your computer, where the portal cannot read it. "
            "Remove this entry and drop the file on the form."
        )
    # To gpuyard `.` would mean a folder's contents. An upload is one file, and knows its name.
    if posixpath.normpath(target) == "." and not source.startswith("upload://"):
        if name in ("", ".", "..") or "/" in name:
            raise ValueError("The source has no name of its own. Give a target such as ./data.")
        target = f"./{name}"
    return {"source": source, "target": target, "mode": MODES[mode], "unpack": False}


def _check_target(target: str) -> None:
    if not target:
        raise ValueError("The target is missing. For TonY's SOURCE::NAME, write SOURCE:./NAME.")
    if ".." in target.split("/") or (not target.strip("/.") and target.startswith("/")):
        raise ValueError("The target may not be / or hold `..`. Give one such as ./data.")
    if target != "." and not target.startswith(("./", "/")):
        raise ValueError(f"The target is `.`, or starts with ./ or /. Try ./{target}.")
    if target.startswith("./") and target != "./" and target.endswith("/"):
        raise ValueError("The target is the item's new name, so it does not end in a slash.")


def _remote(uri: re.Match[str]) -> tuple[str, str]:
    scheme = SCHEMES.get(uri["scheme"].lower())
    if not scheme:
        raise ValueError(
            f"gpuyard does not read {uri['scheme']}:// sources. "
            "Use hdfs://, s3a://, http(s):// or a local path."
        )
    source = f"{scheme}://{uri['host']}{uri['path']}"
    if scheme in ("http", "https"):
        return source, unquote(posixpath.basename(urlsplit(source).path.rstrip("/")))
    return source, posixpath.basename(uri["path"].rstrip("/"))


def _file_path(uri: re.Match[str]) -> str:
    if uri["host"] not in ("", "localhost") or not uri["path"]:
        raise ValueError("A file:// source has three slashes, as in file:///data/train.csv.")
    return unquote(uri["path"])


def _local(path: str) -> tuple[str, str]:
    path = os.path.expanduser(path)
    name = os.path.basename(os.path.abspath(path))
    return os.path.relpath(path) if os.path.isabs(path) else path, name
