"""Receives files from people, straight to disk, and keeps each content once."""

import hashlib
import os
from pathlib import Path
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.core.files.uploadedfile import TemporaryUploadedFile, UploadedFile
from django.core.files.uploadhandler import TemporaryFileUploadHandler

from jobs.errors import Invalid
from jobs.localization.archives import LocalizationError, check_archive, is_archive
from jobs.models import Upload
from jobs.spec.values import format_mib

MULTIPART_OVERHEAD_BYTES = 16 * 1024


def too_large() -> str:
    return (
        f"An upload is at most {format_mib(settings.MAX_UPLOAD_MIB)}. "
        "Leave data sets out, or ask an admin to raise GPUYARD_MAX_UPLOAD."
    )


class LimitedUploadHandler(TemporaryFileUploadHandler):
    """Refuses by the declared length, before any of the body is stored."""

    def handle_raw_input(self, input_data: Any, meta: Any, length: int, *args: Any) -> None:
        if length > (settings.MAX_UPLOAD_MIB << 20) + MULTIPART_OVERHEAD_BYTES:
            raise Invalid.of("file", too_large())


def store_upload(owner: User, received: "UploadedFile[bytes]") -> Upload:
    """Take over a file that `LimitedUploadHandler` has received."""
    assert isinstance(received, TemporaryUploadedFile)
    path, name = Path(received.temporary_file_path()), received.name or "file"
    if path.stat().st_size > settings.MAX_UPLOAD_MIB << 20:
        raise Invalid.of("file", too_large())
    return store_file(owner, name, path)


def store_file(owner: User, name: str, path: Path) -> Upload:
    """Move a file that lies in the state folder's `tmp` into the store."""
    if is_archive(name):
        try:
            check_archive(path, name)
        except LocalizationError as error:
            raise Invalid.of("file", str(error).encode(errors="replace").decode()) from None
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        os.fsync(file.fileno())
    upload = Upload(owner=owner, name=name, size=path.stat().st_size, sha256=digest)
    upload.path.parent.mkdir(exist_ok=True)
    path.replace(upload.path)
    upload.save(force_insert=True)
    return upload
