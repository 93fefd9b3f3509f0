"""The programs that start a gate. The portal sends the gate's code each time, so that the one
file that an operator installs never needs an upgrade.
"""

import json
import zlib
from functools import cache

from jobs.engines.runner_archive import runner_sources

LOADER = "import sys;i=sys.stdin.buffer;exec(i.read(int(i.readline())))"
# Login scripts may print anything before this.
GREETING = b"\n-- gpuyard gate --\n"

_BECOME = """
import os, sys
os.write(1, {greeting!r})
os.chdir("/")
try:
    os.execvp("sudo", ["sudo", "-n", "-H", "-u", {account!r}, "--", {gate!r}])
except FileNotFoundError:
    sys.exit("sudo: it is not installed")
"""
_SERVE = """
import importlib.util, json, os, sys, zlib
if sys.version_info < (3, 8):
    sys.exit("Python %d.%d is older than 3.8" % sys.version_info[:2])
sources = json.loads(zlib.decompress(sys.stdin.buffer.read({size})))

class Sent:
    def find_spec(self, name, path, target=None):
        for ending in ("/__init__.py", ".py"):
            file = name.replace(".", "/") + ending
            if file in sources:
                spec = importlib.util.spec_from_loader(name, self, is_package=ending != ".py")
                spec.origin = file
                return spec

    def create_module(self, spec):
        pass

    def exec_module(self, module):
        file = module.__spec__.origin
        exec(compile(sources[file], file, "exec"), vars(module))

sys.meta_path.insert(0, Sent())
from jobs.runner.slurm.gate import serve
os.write(1, {greeting!r})
serve(sources)
"""


def command(python: str) -> str:
    """The same in every login shell."""
    return f"{python} -I -S -c '{LOADER}'"


def script(python: str) -> str:
    """The file that a sudo rule names."""
    return f"#!/bin/sh\nexec {command(python)}\n"


def become(account: str, gate: str) -> bytes:
    """Has the loader start again, as that account."""
    return _sized(_BECOME.format(greeting=GREETING, account=account, gate=gate))


@cache
def serve() -> bytes:
    sources = zlib.compress(json.dumps(runner_sources()).encode())
    return _sized(_SERVE.format(greeting=GREETING, size=len(sources))) + sources


def _sized(program: str) -> bytes:
    return b"%d\n%s" % (len(program.encode()), program.encode())
