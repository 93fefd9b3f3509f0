"""A job's outputs as one tree: its output folder, and what each task wrote in its work folder."""

import posixpath
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from devices.errors import NotFound
from jobs.engines.folder import AttemptFolder, Store
from jobs.runner import layout
from jobs.runner.store import Item
from jobs.runner.work import MAX_NOTES

MOST_KINDS = 10  # Of notes. On YARN, the job's own user can write them.
PRINTED_BYTE = re.compile(r"\\x([89a-f][0-9a-f])")
LABELLED = re.compile(r"(.+)\.(shared|task\d+)(\.[^./]*)?", re.DOTALL)


class Layer(NamedTuple):
    store: Store
    root: str

    @property
    def label(self) -> str:
        """What is added to the name of a file, if another layer's file has that name."""
        return "shared" if self.root == layout.OUTPUTS else f"task{posixpath.basename(self.root)}"


class Found(NamedTuple):
    layer: Layer
    path: str  # Within the store.
    item: Item


class Outputs:
    def __init__(self, stores: Sequence[Store], tasks: int, inherited_before: float = 0) -> None:
        """`stores` are the attempts that may hold them. A file older than `inherited_before` came
        from the job that this one resumes."""
        self._stores, self._tasks, self._inherited_before = stores, tasks, inherited_before
        self._last: Found | None = None

    @cached_property
    def _layers(self) -> list[Layer]:
        layers = [Layer(store, layout.OUTPUTS) for store in self._stores]
        for store in self._stores:
            names = ["0"]
            if self._tasks > 1:
                names = [item.path for item in _children(store, layout.WORK)]
            indexes = sorted(int(name) for name in names if name.isascii() and name.isdecimal())
            layers += [Layer(store, layout.work_folder(index)) for index in indexes]
        return layers

    def listing(self, folder: str) -> list[Item]:
        """What is directly in a folder, by name, with paths from the top."""
        first: dict[str, tuple[Layer, Item]] = {}
        rivals: dict[str, list[tuple[Layer, Item]]] = {}
        for layer in self._layers:
            for item in _children(layer.store, f"{layer.root}/{folder}".removesuffix("/")):
                if item.path in first:
                    rivals.setdefault(item.path, [first[item.path]]).append((layer, item))
                elif _is_name(item.path):
                    first[item.path] = layer, item
        for name, versions in rivals.items():
            first[name], *others = self._ranked(versions)
            seen = {first[name][1].inode}
            for layer, item in others:
                if not item.is_folder and not (item.inode and item.inode in seen):
                    seen.add(item.inode)
                    while (name := _labelled(name, layer)) in first:
                        pass
                    first[name], name = (layer, item), item.path
        prefix = folder and f"{folder}/"
        return [Item(prefix + name, *first[name][1][1:]) for name in sorted(first)]

    def _ranked(self, versions: list[tuple[Layer, Item]]) -> list[tuple[Layer, Item]]:
        """The first keeps the name: a folder, else the output folder's file unless it is stale."""
        (layer, item), *others = versions
        if (
            self._may_be_stale(layer, item)
            and others
            and others[0][1].modified_at > item.modified_at
        ):
            versions = [*others, (layer, item)]
        return sorted(versions, key=lambda version: not version[1].is_folder)

    def _may_be_stale(self, layer: Layer, item: Item) -> bool:
        return layer.root == layout.OUTPUTS and item.modified_at < self._inherited_before

    def find_folder(self, printable: str) -> str:
        """The path of a folder that a request names."""
        if printable:
            _check_path(printable)
        path = _unprinted(printable)
        return printable if path == printable or self.listing(printable) else path

    def outputs(
        self, after: str = "", within: str = "", listing: Callable[[str], list[Item]] | None = None
    ) -> Iterator[Item]:
        """Files in order of their path's parts, from just past the printable path `after`."""
        if (unprinted := _unprinted(after)) != after and not self._by_name(after):
            after = unprinted
        cursor = after.split("/")

        def rest_of(folder: str) -> Iterator[Item]:
            items, parts = (listing or self.listing)(folder), folder.split("/") if folder else []
            start = 0
            if cursor[: len(parts)] == parts and len(cursor) > len(parts):
                at = "/".join(cursor[: len(parts) + 1])
                start = bisect_left(items, at, key=lambda item: item.path)
                start += any(i.path == at and not i.is_folder for i in items[start : start + 1])
            return (items[index] for index in range(start, len(items)))

        pending = [rest_of(within)]
        while pending:
            if not (item := next(pending[-1], None)):
                pending.pop()
            elif item.is_folder:
                pending.append(rest_of(item.path))
            else:
                yield item

    def find_output(self, path: str) -> Item:
        """The file that a request names. No folder of the outputs is listed."""
        return self._find(path).item

    def open_output(self, path: str) -> tuple[int, Iterator[bytes]]:
        layer, stored, item = self._find(path)
        return item.size, layer.store.read(stored, 0, item.size)

    def read_output(self, path: str, offset: int, length: int) -> bytes:
        found = self._last if self._last and self._last.item.path == path else self._find(path)
        return b"".join(found.layer.store.read(found.path, offset, length)) if length > 0 else b""

    def _find(self, printable: str) -> Found:
        _check_path(printable)
        for path in dict.fromkeys([printable, _unprinted(printable)]):
            if found := self._by_name(path) or self._by_label(path):
                self._last = found._replace(item=found.item._replace(path=path))
                return self._last
        raise NotFound(f"There is no output named {printable}.")

    def _by_name(self, path: str) -> Found | None:
        versions = []
        for layer in self._layers:
            with suppress(NotFound):
                versions.append((layer, layer.store.file(f"{layer.root}/{path}")))
                if not self._may_be_stale(*versions[-1]):
                    break
        if not versions:
            return None
        layer, item = self._ranked(versions)[0]
        return Found(layer, f"{layer.root}/{path}", item)

    def _by_label(self, path: str) -> Found | None:
        while match := LABELLED.fullmatch(path):
            path = match[1] + (match[3] or "")
            for layer in (layer for layer in self._layers if layer.label == match[2]):
                with suppress(NotFound):
                    _check_path(path)
                    return Found(layer, stored := f"{layer.root}/{path}", layer.store.file(stored))
        return None

    def notes(self) -> dict[str, list[str]]:
        """Paths by what was done to them, such as being left out."""
        notes: dict[str, dict[str, None]] = {}
        for layer in self._layers[:MAX_NOTES]:
            record = AttemptFolder(layer.store).document(layer.root + layout.RECORD) or {}
            own = record["notes"] if isinstance(record.get("notes"), dict) else {}
            for path, text in list(own.items())[: MOST_KINDS * MAX_NOTES]:
                notes.setdefault(str(text), {})[path] = None
        return {text: sorted(paths)[:MAX_NOTES] for text, paths in notes.items()}

    def disk_use(self) -> int:
        return sum(store.disk_use([layout.OUTPUTS, layout.WORK]) for store in self._stores)

    def delete(self, paths: Sequence[str]) -> int:
        """Files or folders: all of them or, if one is missing, none. Return the bytes freed."""
        doomed: dict[Store, dict[str, None]] = {store: {} for store in self._stores}
        for path in paths:
            for store, stored in self._places_of(path.removesuffix("/")):
                doomed[store][stored] = None
        freed = 0
        for store, own in doomed.items():
            tops = [p for p in own if not any(p[:n] in own for n, c in enumerate(p) if c == "/")]
            freed += store.disk_use(tops)
            for path in tops:
                store.delete(path)
        return freed

    def _places_of(self, printable: str) -> list[tuple[Store, str]]:
        _check_path(printable)
        # A folder keeps its name, and another layer's file of that name is listed under a label.
        for path in dict.fromkeys([printable, _unprinted(printable)]):
            places = [(layer.store, f"{layer.root}/{path}") for layer in self._layers]
            if folders := [place for place in places if _is_folder(*place)]:
                return folders
            if self._by_name(path):
                break
        found = self._find(printable)
        places = [(found.layer.store, found.path)]
        path = found.path.removeprefix(f"{found.layer.root}/")
        for layer in self._layers if found.item.inode else ():  # It was listed once for them all.
            with suppress(NotFound):
                if layer.store.file(f"{layer.root}/{path}").inode == found.item.inode:
                    places.append((layer.store, f"{layer.root}/{path}"))
        return places


def _children(store: Store, path: str) -> list[Item]:
    try:
        return store.children(path)
    except NotFound:
        return []


def _is_folder(store: Store, path: str) -> bool:
    try:
        store.children(path)
    except NotFound:
        return False
    return True


def _labelled(name: str, layer: Layer) -> str:
    stem, suffix = posixpath.splitext(name)
    return f"{stem}.{layer.label}{suffix}"


def _is_name(name: str) -> bool:
    return name not in ("", ".", "..") and "/" not in name and "\0" not in name


def _check_path(path: str) -> None:
    if not all(map(_is_name, path.split("/"))):
        raise NotFound(f"There is no output named {path}.")


def _unprinted(path: str) -> str:
    return PRINTED_BYTE.sub(lambda byte: chr(0xDC00 + int(byte[1], 16)), path)
