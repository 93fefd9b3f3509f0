"""`python -m tests.slurm.sandbox.serve FOLDER` keeps a sandbox running, until Ctrl-C or TERM."""

import os
import signal
import sys
from pathlib import Path

from . import Sandbox, SandboxError

if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with Sandbox(Path(sys.argv[1])) as slurm:
            print(f"Ready at {slurm.address}, until process {os.getpid()} ends.")
            print(f"Tests: SANDBOX_SLURM={slurm.folder}. A shell: {slurm.folder}/enter alice")
            sys.stdout.flush()
            signal.pause()
    except SandboxError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        pass
