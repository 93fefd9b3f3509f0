import pytest

from tests.support import require
from tests.yarn.sandbox import Sandbox


@pytest.fixture(scope="session")
def sandbox(tmp_path_factory):
    require("java", "javac", "mvn")
    with Sandbox(tmp_path_factory.mktemp("sandbox")) as running:
        yield running
