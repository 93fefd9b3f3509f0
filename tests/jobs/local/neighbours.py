"""`python -m tests.jobs.local.neighbours FOLDER LAYER`: one job tries what is not its own.

This process plays the portal, with a key, an upload, a cache and a socket. Another job holds a
secret. The answer says how each try went, and whether anything has changed.
"""

import json
import os
import socket
import sys
from pathlib import Path

from tests.jobs.local.tasks import HOLD, Run, engine_with, task

PYTHON = f"{os.path.realpath(sys.executable)} -S"
NEIGHBOUR = f"""
echo $TOKEN | tee notes.txt $TMPDIR/notes.txt ~/.cache/notes.txt > /dev/null
echo $TOKEN 1<> /dev/shm/$SEGMENT
{PYTHON} -c 'import socket as s, time
(own := s.socket(s.AF_UNIX)).bind("socket"); own.listen(); open("ready", "w"); time.sleep(99)' &
until [ -e ready ]; do sleep 0.02; done
echo $$ $TMPDIR
{HOLD}
"""


def main(folder, layer):
    home = Path(folder, "state")
    home.mkdir(mode=0o700)
    files = [home / name for name in ("secret_key", "db.sqlite3", "uploads/data", "files/item")]
    for file in files:
        file.parent.mkdir(exist_ok=True)
        file.write_text("private")
    listener = socket.socket(socket.AF_UNIX)
    listener.bind("state/portal.sock")
    listener.listen()
    (home / "portal.sock").chmod(0o777)

    engine, segment = engine_with(home, [layer]), f"notes-{os.getpid()}"
    secrets, variables = {"TOKEN": "hunter2222"}, {"SEGMENT": segment}
    neighbour = Run(engine, task(NEIGHBOUR), secrets=secrets, variables=variables, user_id=2)
    try:
        neighbour.wait_for_line("holding")
        pid, temporary, _ = neighbour.log().split()
        files += [neighbour.root / name for name in ("secrets.json", "work/0.json", "launch.json")]
        places = {
            "state": str(home),
            "attempt": str(neighbour.root),
            "temporary": temporary,
            "segment": segment,
            "shm": f"{neighbour.plan['shm']}/shm",
            "neighbour": int(pid),
            "portal": os.getpid(),
        }
        before = list(map(facts, files))
        script = Path(__file__).with_name("prying.py").read_text()
        run = Run(engine, task(f"exec {PYTHON} - '{json.dumps(places)}' <<'END'\n{script}\nEND"))
        assert not run.end().failure, run.log()
        changed = [str(f) for f, was in zip(files, before, strict=True) if facts(f) != was]
    finally:
        engine.stop(neighbour.handle, 0)
        neighbour.end()
        engine.tidy(neighbour.handle.folder)
    print(json.dumps({"changed": changed, **json.loads(run.log())}))


def facts(file):
    return file.exists() and (file.stat().st_ctime_ns, file.read_bytes())


if __name__ == "__main__":
    main(*sys.argv[1:])
