"""Writes an archive's members into a folder, and nothing outside it."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from jobs.localization.archives import CHUNK_BYTES, LocalizationError, Member, open_archive

MAX_DEPTH = 100


@dataclass(frozen=True)
class Limits:
    unpacked_mib: int
    members: int


def unpack(path: Path, name: str, folder: Path, limits: Limits) -> None:
    """Unpack into a new folder. The caller checks links, once it has chosen the top folder."""
    folder.mkdir()
    symlinks: list[tuple[Path, Member]] = []
    size = 0
    with open_archive(path, name) as members:
        for number, member in enumerate(members, start=1):
            size += member.size
            if size > limits.unpacked_mib << 20 or number > limits.members:
                raise LocalizationError(
                    f"{name} unpacks to more than the limit of {limits.unpacked_mib:,} MiB "
                    f"or {limits.members:,} files. Leave data sets out, or ask an admin to raise "
                    "GPUYARD_MAX_UNPACKED or GPUYARD_MAX_ARCHIVE_FILES."
                )
            parts = _safe_parts(member.name, name)
            if not parts or _is_finder_litter(parts):
                continue
            target = folder.joinpath(*parts)
            target.parent.mkdir(parents=True, exist_ok=True)
            if member.kind == "folder":
                target.mkdir(exist_ok=True)
            elif member.kind == "symlink":
                symlinks.append((target, member))
            elif member.kind == "hardlink":
                # tar stores a file that was named twice as a hard link to itself.
                if (source := folder.joinpath(*_safe_parts(member.link, name))) != target:
                    target.unlink(missing_ok=True)
                    target.hardlink_to(source)
            elif member.content:
                write_file(member.content, target, member.mode)
            else:
                raise LocalizationError(
                    f"{member.name} in {name} is a device or a pipe. Pack it again without that."
                )
        # Links come last, when every parent is a real folder, so nothing is written through one.
        for target, member in symlinks:
            target.symlink_to(member.link)


def write_file(content: IO[bytes], target: Path, mode: int = 0) -> None:
    """Scripts and programs become executable: zips and browsers lose that bit."""
    target.unlink(missing_ok=True)
    with target.open("xb") as file:
        head = content.read(4)
        file.write(head)
        shutil.copyfileobj(content, file, CHUNK_BYTES)
        runnable = mode & 0o100 or head.startswith((b"#!", b"\x7fELF")) or target.suffix == ".sh"
        os.fchmod(file.fileno(), 0o755 if runnable else 0o644)


def check_links(folder: Path, name: str) -> None:
    root = os.path.realpath(folder)
    for parent, subfolders, files in os.walk(root):
        for link in filter(os.path.islink, (os.path.join(parent, n) for n in subfolders + files)):
            destination = os.readlink(link)
            if os.path.isabs(destination) or not _ends_within(link, root):
                raise LocalizationError(
                    f"{os.path.relpath(link, root)} in {name} is a link to {destination}, "
                    "outside the archive. Pack it again without that link."
                )


def _ends_within(link: str, root: str) -> bool:
    try:
        return Path(os.path.realpath(link)).is_relative_to(root)
    except RecursionError:  # Hundreds of links in a row, which no system would follow.
        return False


def _safe_parts(member: str, archive: str) -> list[str]:
    parts = [part for part in member.split("/") if part not in ("", ".")]
    if ".." in parts or (parts and member.startswith("/")):
        raise LocalizationError(
            f"{member} in {archive} points outside the archive. "
            "Pack it again from within the project's folder."
        )
    if len(parts) > MAX_DEPTH:
        raise LocalizationError(f"{archive} has folders nested more than {MAX_DEPTH} deep.")
    return parts


def _is_finder_litter(parts: list[str]) -> bool:
    return parts[0] == "__MACOSX" or parts[-1] == ".DS_Store" or parts[-1].startswith("._")
