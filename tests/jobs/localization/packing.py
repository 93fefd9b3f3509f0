"""Archives made in memory. A value is a file's bytes, or the fields of a special member."""

import importlib
import io
import sys
import tarfile
import zipfile


def zipped(members, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, member in members.items():
            fields = dict(member) if isinstance(member, dict) else {"content": member}
            info = zipfile.ZipInfo(name)
            info.external_attr = fields.get("mode", 0o100644) << 16
            archive.writestr(info, fields["content"], method)
    return buffer.getvalue()


def tarred(members, compression=""):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as archive:
        for name, member in members.items():
            fields = dict(member) if isinstance(member, dict) else {"content": member}
            content = fields.pop("content", b"")
            info = tarfile.TarInfo(name)
            info.size = len(content)
            for field, value in fields.items():
                setattr(info, field, value)
            archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def symlink(destination):
    return {"type": tarfile.SYMTYPE, "linkname": str(destination)}


def hardlink(destination):
    return {"type": tarfile.LNKTYPE, "linkname": str(destination)}


def zstd_of(content):
    module = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
    return importlib.import_module(module).compress(content)
