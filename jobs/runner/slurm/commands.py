"""Runs Slurm's commands, with nothing in their environment that could change an answer."""

from __future__ import annotations

import os
import pwd
import shutil
import subprocess
from functools import lru_cache

from devices.errors import Unreachable

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
# Slurm gives up on a silent controller by itself, after MessageTimeout and some tries.
SECONDS = 40
PLAIN = {"TZ": "UTC", "LC_ALL": "C", "SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}


class Commands:
    def __init__(self, slurm_conf: str) -> None:
        account, (folder, found_conf) = pwd.getpwuid(os.getuid()), _installation()
        self.variables = {
            "HOME": account.pw_dir,
            "USER": account.pw_name,
            "LOGNAME": account.pw_name,
            "SHELL": account.pw_shell,
            "PATH": SYSTEM_PATH if folder in SYSTEM_PATH.split(":") else f"{folder}:{SYSTEM_PATH}",
        }
        if slurm_conf or found_conf:
            self.variables["SLURM_CONF"] = slurm_conf or found_conf

    def run(
        self, argv: list[str], script: bytes = b"", seconds: float = SECONDS
    ) -> subprocess.CompletedProcess[bytes]:
        # A job starts with what `sbatch` had.
        variables = self.variables if argv[0] == "sbatch" else {**self.variables, **PLAIN}
        try:
            return subprocess.run(
                argv, input=script, capture_output=True, env=variables, timeout=seconds
            )
        except subprocess.TimeoutExpired:
            raise Unreachable(f"{argv[0]} did not answer within {seconds:g} s.") from None
        except FileNotFoundError:
            problem = f"{argv[0]} is not on the PATH of {self.variables['USER']}."
            raise Unreachable(f"{problem} Install Slurm's client on the login node.") from None


@lru_cache
def _installation() -> tuple[str, str]:
    """The folder of its commands, and SLURM_CONF. Many sites set them only for login shells."""
    if found := shutil.which("squeue"):
        return os.path.dirname(found), os.environ.get("SLURM_CONF", "")
    ask = 'printf "\\0%s\\0%s\\0" "$(command -v squeue)" "$SLURM_CONF"'
    shell = subprocess.run(["bash", "-lc", ask], input=b"", capture_output=True, timeout=SECONDS)
    _, found, conf, *_ = [*os.fsdecode(shell.stdout).split("\0"), "", ""]
    return os.path.dirname(found) or "/usr/bin", conf
