"""A pytest plugin that sorts the tests: into groups that run side by side, and for PostgreSQL."""

import pytest

# Each of these shares a portal among its files.
WHOLE_FOLDERS = ("browser", "contract", "frameworks")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        uses_fixture = {"db", "transactional_db", "live_server"} & set(item.fixturenames)
        if uses_fixture or item.get_closest_marker("django_db"):
            item.add_marker("database")
        item.add_marker(pytest.mark.xdist_group(group_of(item)))


def group_of(item):
    for sandbox in ("secured", "yarn"):  # One serves all the tests of its kind.
        if item.get_closest_marker(sandbox):
            return sandbox
    folder = item.path.parent.name
    return folder if folder in WHOLE_FOLDERS else f"{folder}-{item.path.stem}"
