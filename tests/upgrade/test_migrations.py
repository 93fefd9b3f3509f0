import json

import pytest

from tests.support import ROOT
from tests.upgrade.releases import RELEASES, migration_digests


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_a_released_migration_is_never_rewritten(release):
    released = json.loads((release / "recorded.json").read_text())["migrations"]
    present = migration_digests(ROOT)
    assert released and {name: present.get(name) for name in released} == released
