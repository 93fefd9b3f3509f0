"""The runner's code, for machines that do not have gpuyard. Any Python 3.8 can run it."""

import io
import marshal
import zipfile
from functools import cache
from importlib.util import MAGIC_NUMBER, source_hash
from pathlib import Path

import devices.errors
import jobs.runner

UNCHECKED_HASH = (1).to_bytes(4, "little")  # A .pyc file's flags, by PEP 552.


@cache
def runner_sources() -> dict[str, str]:
    """By their paths."""
    package = Path(jobs.runner.__file__).parent
    sources = {
        f"jobs/{source.relative_to(package.parent)}": source.read_text("utf-8")
        for source in sorted(package.rglob("*.py"))
    }
    errors = Path(devices.errors.__file__).read_text("utf-8")
    return {
        "jobs/__init__.py": "",
        "devices/__init__.py": "",
        "devices/errors.py": errors,
    } | sources


@cache
def runner_archive() -> bytes:
    sources, content = runner_sources(), io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("__main__.py", sources["jobs/runner/__main__.py"])
        for path, source in sources.items():
            archive.writestr(path, source)
            archive.writestr(f"{path}c", _bytecode(path, source))
    return content.getvalue()


def _bytecode(path: str, source: str) -> bytes:
    """Spares each task the compiling, if its Python is our version. Any other passes it over."""
    header = MAGIC_NUMBER + UNCHECKED_HASH + source_hash(source.encode())
    return header + marshal.dumps(compile(source, path, "exec", dont_inherit=True))
