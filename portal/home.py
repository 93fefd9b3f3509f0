"""The state folder. Imports no Django, since `up` and beat need it too."""

import contextlib
import os
import secrets
import tempfile
from dataclasses import dataclass
from pathlib import Path

import environ
import platformdirs


@dataclass(frozen=True)
class Home:
    path: Path

    @classmethod
    def open(cls, *, demo: bool = False) -> "Home":
        """Make the folder if it is new, and add its `settings.env` to the environment."""
        default = platformdirs.user_data_path("gpuyard-demo" if demo else "gpuyard")
        home = cls(Path(os.environ.get("GPUYARD_HOME") or default).expanduser().resolve())
        home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in ("run", "tmp", "logs"):
            (home.path / name).mkdir(mode=0o700, exist_ok=True)
        if (home.path / "settings.env").exists():
            environ.Env.read_env(home.path / "settings.env", encoding="utf-8-sig")
        return home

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
        (self.path / "run" / name).write_text(value)

    def heartbeat(self, queue: str) -> Path:
        return self.path / "run" / f"heartbeat-{queue}"
