"""Reads zip and tar files as one kind of thing: a stream of members."""

import errno
import lzma
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
CHUNK_BYTES = 1 << 20
MAX_LINK_BYTES = 4096


class LocalizationError(Exception):
    """A file cannot be put in place. The message names it and says why."""


@dataclass(frozen=True)
class Member:
    name: str
    kind: Literal["file", "folder", "symlink", "hardlink", "other"]
    mode: int = 0
    size: int = 0
    link: str = ""
    content: IO[bytes] | None = None  # Readable until the next member is asked for.


def is_archive(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


@contextmanager
def open_archive(path: Path, name: str) -> Iterator[Iterator[Member]]:
    """Damage, wherever in the `with` block it comes to light, is a LocalizationError."""
    damage = (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, lzma.LZMAError)
    try:
        if name.lower().endswith(".zip"):
            with zipfile.ZipFile(path) as zip_file:
                yield _zip_members(zip_file, name)
        else:
            with tarfile.open(path) as tar_file:
                yield _tar_members(tar_file)
    except (*damage, NotImplementedError, ValueError, OverflowError, OSError) as error:
        # To gzip and bz2, damage is an OSError without a number; a zip's leads to a bad seek.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        detail = str(error).partition(":\n")[0] or "it ends too early"
        raise LocalizationError(
            f"{name} is damaged or is not the archive that its name says ({detail}). "
            "Pack it again and upload the new file."
        ) from None


def check_archive(path: Path, name: str, *, budget_bytes: int = 256 << 20) -> None:
    """Find damage early, without keeping an upload waiting: read no more than the budget."""
    with open_archive(path, name) as members:
        for member in members:
            budget_bytes -= 16 * 1024  # Many empty members take time too.
            while (
                budget_bytes > 0 and member.content and (data := member.content.read(CHUNK_BYTES))
            ):
                budget_bytes -= len(data)
            if budget_bytes <= 0:
                return


def _zip_members(archive: zipfile.ZipFile, archive_name: str) -> Iterator[Member]:
    for info in archive.infolist():
        name = _zip_name(info).replace("\\", "/")
        mode = info.external_attr >> 16
        if info.flag_bits & 1:
            raise LocalizationError(f"{archive_name} needs a password. Pack it again without one.")
        if info.compress_type not in ZIP_METHODS:
            raise LocalizationError(
                f"{archive_name} uses a compression method that gpuyard cannot read, such as the "
                "Deflate64 that Windows picks for large files. Pack it as a .tar.gz instead."
            )
        if name.endswith("/"):
            yield Member(name, "folder")
            continue
        with archive.open(info) as content:
            if stat.S_ISLNK(mode):
                yield Member(name, "symlink", link=content.read(MAX_LINK_BYTES).decode())
            else:
                yield Member(name, "file", mode, info.file_size, content=content)


def _zip_name(info: zipfile.ZipInfo) -> str:
    # Zip tools on macOS and Linux write UTF-8 names without setting the flag that says so.
    unix, utf8_flag = 3, 0x800
    if info.create_system == unix and not info.flag_bits & utf8_flag:
        return info.orig_filename.encode("cp437").decode(errors="surrogateescape")
    return info.filename


def _tar_members(archive: tarfile.TarFile) -> Iterator[Member]:
    while info := archive.next():
        archive.members.clear()  # type: ignore[attr-defined]  # Or it keeps every header it reads.
        if info.isfile():
            yield Member(info.name, "file", info.mode, info.size, content=archive.extractfile(info))
        elif info.issym() or info.islnk():
            yield Member(info.name, "symlink" if info.issym() else "hardlink", link=info.linkname)
        else:
            yield Member(info.name, "folder" if info.isdir() else "other")
    # tarfile takes a cut or garbled header for the end, and never reaches gzip's checksum.
    assert archive.fileobj
    archive.fileobj.seek(archive.offset)
    if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise tarfile.ReadError("it ends too early")
    archive.fileobj.read(CHUNK_BYTES)
