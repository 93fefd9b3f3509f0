"""A pytest plugin that marks tests by what they use, and groups them to run side by side."""

import gc
from contextlib import ExitStack

import pytest

gc.set_threshold(50_000)  # By default, looking for garbage takes a fifth of the time.

# Tests that commit do so for other threads to see, so they meet the database's locks.
MARKS_OF_FIXTURES = {
    "transactional_db": "database",
    "live_server": "database",
    "slurm": "slurm",
    "torch_environment": "torch",
    "slow": "slow",
}
# Each of these shares a portal among its files.
WHOLE_FOLDERS = ("backup", "browser", "contract", "frameworks")
LONGEST = (
    "yarn",
    "secured",
    "slurm",
    "frameworks",
    "browser",
    "toy",
    "faults-test_storm",
    "upgrade-test_upgrading",
)


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    items[:] = [item for item in items if not is_needless(item)]
    for item in items:
        for fixture in MARKS_OF_FIXTURES.keys() & set(item.fixturenames):
            item.add_marker(MARKS_OF_FIXTURES[fixture])
        if (mark := item.get_closest_marker("django_db")) and mark.kwargs.get("transaction"):
            item.add_marker("database")
        item.add_marker(pytest.mark.xdist_group(group_of(item)))
    yield
    if config.getoption("loadgroup", False):
        start_slow_groups_first(items)


def is_needless(item):
    return item.get_closest_marker("variation") and item.name.endswith(("[toy]", "[secured]"))


def pytest_collection_finish():
    gc.freeze()


_of_this_group = ExitStack()


@pytest.fixture(scope="session")
def until_group_ends():
    """Enters a cluster that serves one group. Left to idle, it would slow all the later ones."""
    with _of_this_group:
        yield _of_this_group.enter_context


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item, nextitem):
    try:
        return (yield)
    finally:
        is_grouped = item.config.getoption("loadgroup", False)
        if is_grouped and nextitem and group_of(nextitem) != group_of(item):
            _of_this_group.close()


def start_slow_groups_first(items):
    """xdist would go by their number of tests, and end on one core with the slowest single ones."""
    portals = {"Portal", "ForkedPortal"}
    with_portal = {group_of(item) for item in items if portals & vars(item.module).keys()}

    def turn(item):
        group = group_of(item)
        return (
            LONGEST.index(group) if group in LONGEST else len(LONGEST) + (group not in with_portal)
        )

    items.sort(key=turn)


def group_of(item):
    for sandbox in ("secured", "yarn", "slurm"):  # One serves all the tests of its kind.
        if item.get_closest_marker(sandbox):
            return sandbox
    if item.name.endswith("[toy]"):  # Its jobs mostly wait for the next look at their cluster.
        return "toy"
    folder = item.path.parent.name
    return folder if folder in WHOLE_FOLDERS else f"{folder}-{item.path.stem}"
