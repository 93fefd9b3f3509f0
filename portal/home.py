"""The state folder. Imports no Django, since `up` and beat need it too."""

import contextlib
import os
import re
import secrets
import tempfile
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import platformdirs

# Closed one by one, since the operator may have made the state folder and left it open.
PRIVATE_FOLDERS = ("attempts", "caches", "files", "keys", "logs", "run", "tmp", "uploads")
QUEUES = {"fast": 4, "slow": 16}  # With the threads of each of their workers.
SETTING = re.compile(r"""(?:export )?\s*(\w+)\s*=(?:\s+#.*|\s*(["']?)(.*?)\2(?:\s+#.*)?)""")


def worker_names(queue: str, count: int) -> list[str]:
    return [queue, *(f"{queue}-{number}" for number in range(2, count + 1))]


def parse_settings(text: str) -> dict[str, str]:
    found = {}
    for number, line in enumerate(map(str.strip, text.splitlines()), start=1):
        if not line or line.startswith("#"):
            continue
        if not (match := SETTING.fullmatch(line)):
            raise ValueError(f"line {number} of settings.env is not NAME=value")
        if match[1] in ("GPUYARD_HOME", "GPUYARD_DEMO"):
            raise ValueError(f"{match[1]} chooses the folder, so settings.env cannot set it")
        found[match[1]] = match[3] or ""
    return found


class UnusableHome(ValueError):
    """The message says what is wrong with the state folder."""


@dataclass(frozen=True)
class Home:
    path: Path

    @classmethod
    def open(cls, *, demo: bool = False) -> "Home":
        """Make the folder if it is new, and add its `settings.env` to the environment."""
        default = platformdirs.user_data_path("gpuyard-demo" if demo else "gpuyard")
        home = cls(Path(os.environ.get("GPUYARD_HOME") or default).expanduser().resolve())
        try:
            home._make()
            for name, value in parse_settings(home.settings_text()).items():
                os.environ.setdefault(name, value)
        except (OSError, ValueError) as error:
            why = error.strerror if isinstance(error, OSError) else error
            raise UnusableHome(f"The state folder {home.path} cannot be used: {why}.") from None
        return home

    def _make(self) -> None:
        if os.pathsep in str(self.path):
            raise ValueError("its path goes on the PATH of jobs, so it cannot hold a colon")
        run = self.path / "run"
        if os.geteuid() == 0 and run.exists() and run.stat().st_uid != 0:
            # One lock or log file made by root would stop the portal that owns the folder.
            raise ValueError(f"it belongs to uid {run.stat().st_uid}. Run gpuyard as that user")
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in PRIVATE_FOLDERS:
            (self.path / name).mkdir(mode=0o700, exist_ok=True)

    def settings_text(self) -> str:
        file = self.path / "settings.env"
        return file.read_text(encoding="utf-8-sig") if file.exists() else ""

    def private_file(self, name: str) -> Path:
        file = self.path / name
        if not file.exists():
            file.touch(mode=0o600)
        return file

    def secret_key(self) -> str:
        file = self.path / "secret_key"
        if not file.exists():
            # By link, so that of several processes starting at once, all get the first one's key.
            with tempfile.NamedTemporaryFile("w", dir=self.path) as draft:
                draft.write(secrets.token_urlsafe(50))
                draft.flush()
                with contextlib.suppress(FileExistsError):
                    file.hardlink_to(draft.name)
        return file.read_text()

    def recall(self, name: str) -> str:
        """What `up` last noted for the other commands, such as its address."""
        file = self.path / "run" / name
        return file.read_text() if file.exists() else ""

    def note(self, name: str, value: str) -> None:
        file = self.path / "run" / name
        file.touch()
        file.chmod(0o600)  # Some hold a password.
        file.write_text(value)

    @property
    def pulses(self) -> Path:
        return self.path / "run" / "pulses"

    def backed_up_at(self) -> datetime | None:
        noted = self.recall("backed-up-at")
        return datetime.fromisoformat(noted) if noted else None
