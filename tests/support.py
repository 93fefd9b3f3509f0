import os
import shutil
import socket
import time
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).resolve().parent.parent


def unavailable(what):
    if os.environ.get("CI") == "true":
        pytest.fail(f"{what}, and CI may not skip for that")
    pytest.skip(what)


def require(*programs):
    for program in programs:
        if not shutil.which(program):
            unavailable(f"{program} is not installed")


def shared_data(relative):
    path = ROOT.parent / "shared" / "data" / relative
    if not path.exists():
        pytest.skip(f"the public capture {relative} is not beside the checkout")
    return path


def wait_for(condition, timeout=30, what="", pause=0.02):
    start = time.monotonic()
    deadline = start + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what or condition}"
        # Ever more slowly, or asking would take the CPU from what is being waited for.
        time.sleep(min(pause + (time.monotonic() - start) / 10, 0.5))
    return value


def all_processes(*attributes):
    """Afresh: psutil remembers each by its id, and would not signal one that has reused an id."""
    psutil.process_iter.cache_clear()
    return list(psutil.process_iter(attributes))


def free_port():
    """It is left in TIME_WAIT, so for a minute only a server that names it can have it."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        with socket.create_connection(listener.getsockname()):
            listener.accept()[0].close()
        return listener.getsockname()[1]
