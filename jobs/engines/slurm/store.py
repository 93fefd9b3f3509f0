"""An attempt's folder on the cluster, read with its owner's rights."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from jobs.engines.slurm.gate import SLOW_SECONDS, Gate, checked
from jobs.runner.store import Item

SECONDS = 20  # A page may be waiting.
Size = Annotated[int, Field(ge=0, lt=1 << 63)]
_Item = tuple[Any, Size, bool, float, bool, int]


@dataclass(frozen=True)
class GateStore:
    gate: Gate
    folder: str

    def file(self, path: str) -> Item:
        return _item(checked(_Item, self._call("file", path)))._replace(path=path)

    def read(self, path: str, offset: int = 0, length: int | None = None) -> Iterator[bytes]:
        asked = {"folder": self.folder, "method": "read", "arguments": [path, offset, length]}
        for chunk in self.gate.ask("store", asked, seconds=SECONDS):
            if length is not None and (length := length - len(chunk)) < 0:
                return
            yield chunk

    def children(self, path: str) -> list[Item]:
        return list(map(_item, checked(list[_Item], self._call("children", path))))

    def disk_use(self, paths: list[str]) -> int:
        return int(checked(Size, self._call("disk_use", paths, seconds=SLOW_SECONDS)))

    def delete(self, path: str) -> None:
        self._call("delete", path, seconds=SLOW_SECONDS)

    def _call(self, method: str, argument: Any, seconds: float = SECONDS) -> Any:
        asked = {"folder": self.folder, "method": method, "arguments": [argument]}
        return self.gate.call("store", seconds=seconds, **asked)


def _item(fields: _Item) -> Item:
    path, size, is_folder, modified_at, is_program, inode = fields
    return Item(str(path), size, is_folder, max(0, min(modified_at, 1e11)), is_program, inode)
