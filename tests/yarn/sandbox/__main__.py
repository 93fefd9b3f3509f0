"""`scripts/run --yarn`, or `--yarn-secure`: the sandbox as a cluster, around `gpuyard up`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from portal.home import Home
from tests.sandboxing.portal import run_beside, say

from . import Sandbox


@contextmanager
def cluster(home: Home) -> Iterator[list[str]]:
    secure = "--yarn-secure" in sys.argv
    with Sandbox(home.path / "sandbox", say, secure=secure) as sandbox:
        if secure:
            _remember_realm(home, sandbox)
        yield ["sandbox", *sandbox.connecting_options]


def _remember_realm(home: Home, sandbox: Sandbox) -> None:
    """So that `gpuyard doctor` finds the KDC from any shell."""
    settings = home.private_file("settings.env")
    if "KRB5_CONFIG" not in (text := settings.read_text()):
        settings.write_text(f"KRB5_CONFIG={sandbox.realm.configuration}:/etc/krb5.conf\n{text}")


if __name__ == "__main__":
    run_beside(cluster, "--yarn", "--yarn-secure")
