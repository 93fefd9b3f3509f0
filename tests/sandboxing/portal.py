"""Runs `gpuyard up` with a sandbox as one of its clusters."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager

from portal.home import Home, UnusableHome

from .errors import SandboxError

GPUYARD = [sys.executable, "-P", "-m", "portal.cli"]


def run_beside(
    sandbox: Callable[[Home], AbstractContextManager[list[str]]], *own_options: str
) -> None:
    """`sandbox` runs the cluster, and gives the arguments of `gpuyard cluster add`."""
    options = [option for option in sys.argv[1:] if option not in own_options]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        home = Home.open(demo="--demo" in options)
        os.environ["GPUYARD_HOME"] = str(home.path)
        with sandbox(home) as cluster:
            sys.exit(_add(cluster) or _up(options))
    except (SandboxError, UnusableHome, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(0)


def say(line: str) -> None:
    print(line, flush=True)


def _add(cluster: list[str]) -> int:
    """Its advice is for a real cluster's operator, so it is shown only if a check fails."""
    done = subprocess.run([*GPUYARD, "cluster", "add", *cluster], stdout=subprocess.PIPE, text=True)
    say(done.stdout if done.returncode else f"Added it as the cluster {cluster[0]}.")
    return done.returncode


def _up(options: list[str]) -> int:
    portal = subprocess.Popen([*GPUYARD, "up", *options])
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: portal.send_signal(number))
    return portal.wait()
