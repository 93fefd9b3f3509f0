"""A pytest plugin: `--quick` leaves the costly tests out, and a run ends with what it skipped."""

from collections import Counter, defaultdict
from pathlib import Path

import pytest

COSTLY = {
    "yarn": "need a Hadoop cluster",
    "slurm": "need a Slurm cluster",
    "torch": "need PyTorch",
    "postgres": "need PostgreSQL",
    "slow": "are too slow for every run",
}
MOST_FILES_NAMED = 2  # Of one folder.


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help=f"Skip tests marked {', '.join(COSTLY)}.")
    parser.addoption("--skips-to", metavar="FILE", help="Add the list of skipped tests to a file.")


def pytest_collection_modifyitems(config, items):
    for item in items if config.option.quick else ():
        if costly := next(filter(item.get_closest_marker, COSTLY), None):
            item.add_marker(pytest.mark.skip(f"they {COSTLY[costly]}, so only --all runs them"))


def pytest_terminal_summary(terminalreporter, config):
    if hasattr(config, "workerinput"):  # xdist's controller reports for them all.
        return
    files = defaultdict(list)
    for report in terminalreporter.stats.get("skipped", ()):
        reason = report.longrepr[2].removeprefix("Skipped: ").rstrip(".")
        files[reason].append(Path(report.nodeid.partition("::")[0]))
    text = "".join(
        f"Skipped {len(paths)}, as {reason}:\n  {' '.join(places(set(paths)))}\n"
        for reason, paths in sorted(files.items())
    )
    if config.option.skips_to:
        with open(config.option.skips_to, "a") as file:
            file.write(text)
    elif text:
        terminalreporter.write_line(text.rstrip())


def places(files):
    """Many files of one folder go by its name."""
    counts = Counter(file.parent for file in files)
    return sorted(
        {f"{f.parent}/" if counts[f.parent] > MOST_FILES_NAMED else str(f) for f in files}
    )
