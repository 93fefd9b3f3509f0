"""Rebuilds appmaster.jar. Needs a JDK and Maven; the same JDK gives the same bytes.

Run it as `python -m jobs.engines.yarn.appmaster.build` after changing anything in src/.
"""

import hashlib
import subprocess
import tempfile
import zipfile
from pathlib import Path

from . import JAR

SOURCES = Path(__file__).with_name("src")
HASH_ENTRY = "META-INF/sources.sha256"
# The oldest release that we support, so that nothing newer is used by accident.
HADOOP_API = "org.apache.hadoop:hadoop-client-api:3.3.6"
COPY_ARTIFACT = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy"


def sources_hash() -> str:
    digest = hashlib.sha256()
    for source in _sources():
        # Read as text, so that a checkout with other line endings gives the same hash.
        digest.update(f"{source.name}\0{source.read_text(encoding='utf-8')}\0".encode())
    return digest.hexdigest()


def build() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        classes = Path(scratch, "classes")
        fetch = [COPY_ARTIFACT, f"-Dartifact={HADOOP_API}", f"-DoutputDirectory={scratch}"]
        subprocess.run(["mvn", "--batch-mode", "--quiet", *fetch], cwd=scratch, check=True)
        options = ["--release", "8", "-encoding", "UTF-8", "-proc:none", "-cp", f"{scratch}/*"]
        subprocess.run(["javac", *options, "-d", classes, *_sources()], check=True)
        with zipfile.ZipFile(JAR, "w") as jar:
            # A bare ZipInfo has a fixed date and no compression, which would vary with zlib.
            jar.writestr(zipfile.ZipInfo(HASH_ENTRY), sources_hash())
            for file in sorted(classes.rglob("*.class")):
                name = file.relative_to(classes).as_posix()
                jar.writestr(zipfile.ZipInfo(name), file.read_bytes())


def _sources() -> list[Path]:
    return sorted(SOURCES.rglob("*.java"))


if __name__ == "__main__":
    build()
