"""What can be shown of an output without downloading it."""

import codecs
import re
from dataclasses import dataclass

from jobs.engines.outputs import Outputs
from jobs.runner.store import Item

PART_BYTES = 32 << 10
MAX_IMAGE_BYTES = 20 << 20
IMAGE_TYPES = {
    "image/png": re.compile(rb"\x89PNG\r\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.S),
}
SVG = "image/svg+xml"
BINARY_NAME = re.compile(
    r"\.(pt|pth|ckpt|safetensors|bin|onnx|gguf|h5|np[yz]|pkl|parquet|zip|tar|t?gz|zst|pdf|mp4|wav)$"
    r"|\.tfevents\.",
    re.I,
)


@dataclass(frozen=True)
class Preview:
    """With neither an image type nor text, there is nothing to show."""

    item: Item
    image_type: str = ""
    text: str | None = None
    skipped_bytes: int = 0
    ending: str = ""


def may_have_preview(item: Item) -> bool:
    return not BINARY_NAME.search(item.path)


def preview_of(folder: Outputs, path: str) -> Preview:
    item = folder.find_output(path)
    start = folder.read_output(item.path, 0, min(item.size, 2 * PART_BYTES))
    if image_type := _image_type(item, start):
        return Preview(item, image_type if item.size <= MAX_IMAGE_BYTES else "")
    if b"\0" in start:
        return Preview(item)
    if item.size <= 2 * PART_BYTES:
        return Preview(item, text=_text(start.removeprefix(codecs.BOM_UTF8)))
    end = folder.read_output(item.path, item.size - PART_BYTES, PART_BYTES)
    # Whole lines, where there are any.
    start = start[:PART_BYTES].rpartition(b"\n")[0] or start[:PART_BYTES]
    end = end.partition(b"\n")[2] or end
    return Preview(item, "", _text(start), item.size - len(start) - len(end), _text(end))


def _image_type(item: Item, start: bytes) -> str:
    """The image's media type, from its content, since its name may mislead a browser."""
    if item.path.lower().endswith(".svg") and b"<svg" in start:
        return SVG
    return next((name for name, mark in IMAGE_TYPES.items() if mark.match(start)), "")


def _text(data: bytes) -> str:
    return data.decode(errors="replace")
