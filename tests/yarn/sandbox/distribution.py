"""Assembles a Hadoop installation from Maven's jars, in the user's cache folder."""

import fcntl
import hashlib
import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from tests.sandboxing.errors import SandboxError

HERE = Path(__file__).parent
POM = HERE / "pom.xml"
JAVA_SOURCES = sorted(HERE.glob("java/*.java"))
COPY_DEPENDENCIES = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"


def find_program(name: str) -> Path:
    if not (found := shutil.which(name)):
        raise SandboxError(f"The sandbox needs JDK 17 and Maven, but `{name}` is not on PATH.")
    return Path(found).resolve()


def install(version: str, progress: Callable[[str], None]) -> Path:
    """Return a HADOOP_HOME with its jars where a stock installation has them."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpuyard"
    inputs = [Path(__file__), POM, *JAVA_SOURCES]
    recipe = hashlib.sha256(b"".join(path.read_bytes() for path in inputs))
    home = cache / f"hadoop-{version}-{recipe.hexdigest()[:8]}"
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "hadoop.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not home.exists():
            progress(f"Fetching Hadoop {version} with Maven (first start only)")
            draft = cache / "hadoop.partial"
            shutil.rmtree(draft, ignore_errors=True)
            _fetch_jars(version, draft)
            _build_additions(draft)
            draft.rename(home)
    return home


def jars(home: Path) -> str:
    folders = ["common", "common/lib", "hdfs", "yarn"]
    return ":".join([f"{home}/sandbox.jar", *(f"{home}/share/hadoop/{name}/*" for name in folders)])


def _fetch_jars(version: str, home: Path) -> None:
    share = home / "share/hadoop"
    libraries = share / "common/lib"
    options = [
        f"-Dhadoop.version={version}",
        f"-Dshell.version={'3.3.1' if version.startswith('3.3.') else '3.4.2'}",
        "-DincludeScope=runtime",
        f"-DoutputDirectory={libraries}",
    ]
    _run("mvn", "--batch-mode", "--quiet", "--file", POM, *options, COPY_DEPENDENCIES)
    for project in ("common", "hdfs", "yarn"):
        (share / project).mkdir(exist_ok=True)
        for jar in libraries.glob(f"hadoop-{project}-*.jar"):
            jar.rename(share / project / jar.name)


def _build_additions(home: Path) -> None:
    _run("javac", "-proc:none", "-cp", jars(home), "-d", home / "classes", *JAVA_SOURCES)
    Path(shutil.make_archive(f"{home}/sandbox", "zip", home / "classes")).rename(
        home / "sandbox.jar"
    )
    # HDFS will not serve without the folders of its web pages, which Maven's jars leave out.
    for name in ("hdfs", "datanode"):
        (home / "pages/webapps" / name).mkdir(parents=True)


def _run(program: str, *arguments: str | Path) -> None:
    result = subprocess.run([find_program(program), *arguments], capture_output=True, text=True)
    if result.returncode:
        raise SandboxError(f"`{program}` failed:\n{(result.stdout + result.stderr)[-2000:]}")
