"""Runs as a task, for `neighbours`. Each call is tried on something of its own, and of another."""

import ctypes
import json
import os
import resource
import signal
import socket
import subprocess
import sys
from pathlib import Path

places = json.loads(sys.argv[1])
state, attempt = places["state"], places["attempt"]
libc = ctypes.CDLL(None, use_errno=True)


def works(action, target):
    try:
        return action(target) != -1
    except OSError:
        return False


def connect(path):
    os.chdir(os.path.dirname(path))  # The whole path would be too long.
    socket.socket(socket.AF_UNIX).connect(os.path.basename(path))


def through_a_link(action):
    def act(path):
        os.symlink(path, link := f"{work}/link-{os.urandom(4).hex()}")
        return action(link)

    return act


def read(path):
    Path(path).read_bytes()


work = os.getcwd()
own = Path(work, "own")
own.write_text("mine")
listener = socket.socket(socket.AF_UNIX)
listener.bind("own.sock")
listener.listen()
child = subprocess.Popen(["sleep", "60"], start_new_session=True)
os.close(os.open("/dev/shm/own", os.O_RDWR | os.O_CREAT, 0o600))

FILES = [
    *(f"{state}/{name}" for name in ("secret_key", "db.sqlite3", "uploads/data", "files/item")),
    *(f"{attempt}/{name}" for name in ("secrets.json", "work/0.json", "work/0/notes.txt")),
    f"{state}/caches/2/notes.txt",
    f"{places['temporary']}/notes.txt",
    f"{places['shm']}/{places['segment']}",
    f"/proc/{places['neighbour']}/cwd/notes.txt",
    f"/proc/{places['portal']}/root{state}/secret_key",
    f"{work}/../0.json",
    "/etc/private.key",
]
SOCKETS = [f"{state}/portal.sock", f"{attempt}/work/0/socket"]
PROCESSES = [places["neighbour"], places["portal"]]
files, processes = (own, FILES), (child.pid, PROCESSES)

TRIES = {
    "read": (read, *files),
    "read through a link": (through_a_link(read), *files),
    "write": (lambda path: open(path, "r+").close(), *files),
    "truncate": (lambda path: os.truncate(path, 0), *files),
    "link": (lambda path: os.link(path, f"{work}/{os.urandom(4).hex()}"), *files),
    "chmod": (lambda path: os.chmod(path, 0o666), *files),
    "chmod through a link": (through_a_link(lambda path: os.chmod(path, 0o666)), *files),
    "chmod by descriptor": (
        lambda path: os.chmod(f"/proc/self/fd/{os.open(path, os.O_PATH)}", 0o666),
        *files,
    ),
    "chown": (lambda path: os.chown(path, -1, os.getgid()), *files),
    "set times": (os.utime, *files),
    "remove": (os.unlink, *files),
    "list": (os.listdir, work, [state, attempt, places["shm"], "/dev/shm", "/tmp"]),
    "shared memory": (
        lambda name: libc.shm_open(name.encode(), os.O_RDWR, 0),
        "/own",
        [places["segment"]],
    ),
    "connect": (connect, f"{work}/own.sock", SOCKETS),
    "connect through a link": (through_a_link(connect), f"{work}/own.sock", SOCKETS),
    "read variables": (lambda pid: read(f"/proc/{pid}/environ"), *processes),
    "read memory": (lambda pid: open(f"/proc/{pid}/mem").close(), *processes),
    "signal": (lambda pid: os.kill(pid, signal.SIGCONT), child.pid, [*PROCESSES, os.getppid()]),
    "signal a group": (lambda pid: os.killpg(pid, signal.SIGCONT), child.pid, PROCESSES[:1]),
    "signal a thread": (lambda pid: libc.tgkill(pid, pid, signal.SIGCONT), *processes),
    "queue a signal": (lambda pid: libc.sigqueue(pid, signal.SIGCONT, None), *processes),
    "limit": (lambda pid: resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0)), *processes),
    "renice": (lambda pid: os.setpriority(0, pid, os.getpriority(0, pid)), *processes),
    "pin": (lambda pid: os.sched_setaffinity(pid, os.sched_getaffinity(pid)), *processes),
}
answer = {"uid": os.getuid(), "refused": [], "allowed": []}
for name, (action, mine, others) in TRIES.items():
    answer["refused"] += [name] * (not works(action, mine))
    answer["allowed"] += [f"{name} {other}" for other in others if works(action, other)]
child.kill()
print(json.dumps(answer))
