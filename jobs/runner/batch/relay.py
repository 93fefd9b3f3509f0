"""`relay.py SRUN SIGNALLED ARGUMENT...` is Slurm's `srun`, but for what it does on TERM.

The real one then kills its tasks at once. This has Slurm send them TERM, and waits for them.
"""

from __future__ import annotations

import os
import re
import signal
import subprocess
import sys


def main(srun: str, signalled: str, *arguments: str) -> int:
    child = subprocess.Popen([srun, *arguments], close_fds=False)
    job, tools = os.environ.get("SLURM_JOB_ID", ""), os.path.dirname(srun)

    def stop(*_: object) -> None:
        if os.path.exists(signalled):  # By Slurm. A second TERM would break into their saving.
            return
        ask = [f"{tools}/scontrol", "--oneliner", "show", "step", job]
        steps = subprocess.run(ask, capture_output=True, text=True, errors="replace").stdout
        if own := re.search(rf"(?m)^StepId=(\S+) .* SrunHost:Pid=\S*:{child.pid}\b", steps):
            subprocess.run([f"{tools}/scancel", "--signal=TERM", own[1]])
        elif steps:  # It is still waiting for its turn.
            child.terminate()

    signal.signal(signal.SIGTERM, stop)
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, lambda number, _: child.send_signal(number))
    code = child.wait()
    return 128 - code if code < 0 else code


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
