"""How Hadoop's Java programs are started.

Loading classes is much of what a short-lived JVM does, and every job starts one. So the first
sandbox notes the classes that its daemons load, and all later JVMs map them from one archive.
"""

import hashlib
import os
from pathlib import Path

from . import distribution

DAEMON_OPTIONS = ["-Xmx384m", "--add-opens=java.base/java.lang=ALL-UNNAMED"]
# Containers inherit these.
SHARED_OPTIONS = [
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-XX:-UsePerfData",
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:-BytecodeVerificationRemote",  # It is a good part of each JVM's start.
    "-XX:GuaranteedSafepointInterval=0",  # Or an idle JVM keeps waking up.
    "-Djdk.lang.Process.launchMechanism=VFORK",  # A node starts many small programs.
    "-Djava.net.preferIPv4Stack=true",
]

# An archive serves only a class path that begins with its jars. One without Hadoop stays so.
LAUNCHER = """\
#!/bin/sh
case $CLASSPATH in *'{home}/share/hadoop/common/lib/'*)
  CLASSPATH='{jars}':$CLASSPATH
  [ ! -e '{archive}' ] || set -- '-XX:SharedArchiveFile={archive}' "$@"
esac
exec '{java}' "$@"
"""
# It takes half a minute, so nothing waits for it. Of several sandboxes, one does it.
ARCHIVER = """\
exec 9>"$1.lock"
flock --nonblock 9 && [ ! -e "$1" ] &&
  "$2" -Xshare:dump -XX:+UseSerialGC -cp "$3" -XX:SharedClassListFile="$4" \\
    -XX:SharedArchiveFile="$1.partial" &&
  mv "$1.partial" "$1"
"""


class Jvm:
    def __init__(self, home: Path, folder: Path) -> None:
        """`home` is Hadoop's. `folder` becomes the JAVA_HOME of daemons and containers."""
        self._home, self._folder = home, folder
        self._java = java = distribution.find_program("java")
        build = hashlib.sha256(f"{java} {java.stat().st_mtime_ns}".encode()).hexdigest()[:8]
        self._archive = home / f"classes-{build}.jsa"
        (launcher := folder / "bin/java").parent.mkdir(parents=True, exist_ok=True)
        jars = distribution.jars(home)
        launcher.write_text(LAUNCHER.format(home=home, jars=jars, archive=self._archive, java=java))
        launcher.chmod(0o755)

    def command(self, name: str) -> list[str]:
        noting = f"-XX:DumpLoadedClassList={self._folder}/{name}.classes"
        command = [f"{self._folder}/bin/java", *DAEMON_OPTIONS]
        return command if self._archive.exists() else [*command, noting]

    def environment(self, conf: Path, options: list[str]) -> dict[str, str]:
        return {
            "PATH": os.environ.get("PATH", os.defpath),
            "LANG": "C.UTF-8",
            "JAVA_HOME": str(self._folder),
            "JAVA_TOOL_OPTIONS": " ".join([*SHARED_OPTIONS, *options]),
            "CLASSPATH": f"{conf}:{self._home}/pages:{distribution.jars(self._home)}",
            "HADOOP_CONF_DIR": str(conf),
            **{f"HADOOP_{part}_HOME": str(self._home) for part in ("COMMON", "HDFS", "YARN")},
        }

    def archiving_command(self) -> list[str] | None:
        """Archives what the daemons have loaded by now. None if there is an archive."""
        if self._archive.exists():
            return None
        # Each list numbers its classes in its own way, and its last line may be half written.
        noted = (path.read_text().split("\n")[:-1] for path in self._folder.glob("*.classes"))
        names = dict.fromkeys(line.partition(" id:")[0] for lines in noted for line in lines)
        (listed := self._folder / "all").write_text("".join(f"{name}\n" for name in names))
        arguments = (self._archive, self._java, distribution.jars(self._home), listed)
        return ["/bin/sh", "-c", ARCHIVER, "archiver", *map(str, arguments)]
