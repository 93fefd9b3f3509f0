"""A real portal whose default cluster is the toy, installed as a package would be."""

from pathlib import Path

from tests.running_portal import ForkedPortal


def toy_portal(folder):
    (queue := folder / "queue").mkdir()
    portal = ForkedPortal(folder, PYTHONPATH=str(Path(__file__).parent))
    portal.run("cluster", "add", "toybox", "--toy", queue, "--default", "--simulated-devices")
    return portal
