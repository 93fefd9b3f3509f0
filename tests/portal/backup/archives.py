"""A backup's files alone, in this process."""

from portal.backup.container import MANIFEST, reading, writing
from portal.backup.extracting import Extractor
from portal.backup.files import Copier


def back_up(home, file):
    """Return the warnings."""
    warnings = []
    with writing(file) as writer:
        writer.add_bytes(MANIFEST, b"{}")
        Copier(home, writer, warnings.append).copy_attempts(last_job=9)
    return warnings


def extract(file, home):
    with reading(file) as reader:
        extractor = Extractor(home, reader)
        for member in reader.members():
            extractor.extract(member)
        extractor.finish()
