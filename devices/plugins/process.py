"""Calls an installed plugin in a process of its own, where a hang or a crash reaches nothing."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from typing import Any

import psutil

from devices.errors import Unreachable

# The first two leave a plugin time to hear from `run_tool` that its tool hung, and to say so.
TIMEOUT_SECONDS = {
    "discover": 25.0,
    "read": 25.0,
    "topology": 10.0,
    "choose": 3.0,
    "access": 10.0,
    "release": 30.0,
}
# Other plugins' devices and jobs wait for these calls, so one that hung is left alone for a while.
SHARED_CALLS = ("discover", "read", "topology", "choose")
REST_SECONDS = 60
MAX_ANSWER_BYTES = 4 * 2**20

_hung_at: dict[tuple[str, str], float] = {}
_survivors: dict[tuple[str, str], list[psutil.Process]] = {}


def ask(target: str, call: str, arguments: tuple[Any, ...]) -> bytes:
    key, seconds = (target, call), TIMEOUT_SECONDS[call]
    silence = Unreachable(f"`{call}` gave no answer in {seconds:g} seconds.")
    if call in SHARED_CALLS:
        if key in _hung_at and time.monotonic() - _hung_at[key] < REST_SECONDS:
            raise silence
        if not all(map(_has_ended, _survivors.get(key, []))):
            raise Unreachable(f"An earlier `{call}` is still stuck in the driver.")
    with (
        tempfile.TemporaryFile() as request,
        tempfile.TemporaryFile() as reply,
        tempfile.TemporaryFile() as printed,
    ):
        pickle.dump((target, call, arguments), request)
        request.seek(0)
        try:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "devices.plugins.serving"],
                stdin=request,
                stdout=reply,
                stderr=printed,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,
            )
        except OSError as error:
            raise Unreachable(f"Its process could not be started: {error.strerror}.") from error
        try:
            code = process.wait(seconds)
        except subprocess.TimeoutExpired:
            _hung_at[key] = time.monotonic()
            raise silence from None
        finally:
            _survivors[key] = _kill_group(process)
        if reply.seek(0, os.SEEK_END) > MAX_ANSWER_BYTES:
            raise Unreachable(f"`{call}` returned more than {MAX_ANSWER_BYTES >> 20} MiB.")
        if code or not reply.tell():
            printed.seek(max(0, printed.seek(0, os.SEEK_END) - 500))
            how = signal.strsignal(-code) if code < 0 else f"exit code {code}"
            words = printed.read().decode(errors="replace")
            raise Unreachable(f"`{call}` ended its process ({how}). {words}".strip())
        reply.seek(0)
        return reply.read()


def _kill_group(leader: subprocess.Popen[bytes]) -> list[psutil.Process]:
    """Return those that may live on: a process that is stuck in a driver ignores KILL."""
    try:
        os.killpg(leader.pid, signal.SIGKILL)
    except (ProcessLookupError, PermissionError):
        return []
    with contextlib.suppress(subprocess.TimeoutExpired):
        leader.wait(0.5)
    members = []
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getpgid(pid) == leader.pid:
                members.append(psutil.Process(pid))
    return members


def _has_ended(process: psutil.Process) -> bool:
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
