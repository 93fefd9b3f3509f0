"""What each release left behind, in a folder named for its commit. `make.py` adds one."""

import hashlib
from pathlib import Path

HERE = Path(__file__).parent
RELEASES = sorted(path.parent for path in HERE.glob("*/recorded.json"))
MADE_IN = Path("/tmp/gpuyard-fixture")
SECRET = "not a real secret"


def migration_digests(checkout):
    return {
        str(path.relative_to(checkout)): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in sorted(checkout.glob("*/migrations/[0-9]*.py"))
    }
