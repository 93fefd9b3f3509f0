"""What the portal and a gate send each other: a kind, a length, and that many bytes.

A request is one document, then any data, then an end. An answer is any data, then one document.
"""

from __future__ import annotations

import json
import struct
from typing import Any

HEADER = struct.Struct(">cI")
DOCUMENT, DATA, END = b"J", b"D", b"E"
CHUNK_BYTES = 256 * 1024
# A gate that is asked nothing for this long exits.
IDLE_SECONDS = 90


def frame(kind: bytes, content: bytes = b"") -> bytes:
    return HEADER.pack(kind, len(content)) + content


def document(value: dict[str, Any]) -> bytes:
    return frame(DOCUMENT, json.dumps(value).encode())
