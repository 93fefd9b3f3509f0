"""`scripts/run --yarn`: the sandbox, registered as a cluster, around `gpuyard up`."""

import os
import signal
import subprocess
import sys

from portal.home import Home

from . import Sandbox, SandboxError

GPUYARD = [sys.executable, "-P", "-m", "portal.cli"]


def main(options: list[str]) -> int:
    home = Home.open(demo="--demo" in options)
    os.environ["GPUYARD_HOME"] = str(home.path)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with Sandbox(home.path / "sandbox", lambda line: print(line, flush=True)) as sandbox:
        addresses = ["--yarn", sandbox.resource_manager_url, "--webhdfs", sandbox.webhdfs_url]
        add = ["cluster", "add", "sandbox", *addresses, "--simulated-devices", "--no-trial"]
        if failed := subprocess.run([*GPUYARD, *add]).returncode:
            return failed
        portal = subprocess.Popen([*GPUYARD, "up", *options])
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda number, _: portal.send_signal(number))
        return portal.wait()


if __name__ == "__main__":
    try:
        sys.exit(main([option for option in sys.argv[1:] if option != "--yarn"]))
    except (SandboxError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(0)
