"""Today's portal, on what each release stored."""

import json
import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

import pytest
import requests

from portal.backup.container import reading
from tests.portal.servers import new_database
from tests.running_portal import PASSWORD, Api, ForkedPortal, submit_form
from tests.support import wait_for
from tests.upgrade.releases import MADE_IN, RELEASES

SOURCES = [
    pytest.param((release, source), id=f"{release.name}-{source}", marks=marks)
    for release in RELEASES
    for source, marks in [("state", []), ("backup", [pytest.mark.database])]
]


@pytest.fixture(scope="module", params=SOURCES)
def upgraded(slow, request, tmp_path_factory):
    release, source = request.param
    recorded = json.loads((release / "recorded.json").read_text())
    with reading(release / "gpuyard.backup") as backup:
        recorded["backup_format"] = backup.manifest().format
    folder = tmp_path_factory.mktemp(source)
    with held(recorded["addresses"]), ExitStack() as stack:
        if source == "state":
            unpack(release / "state.tar.xz", (portal := ForkedPortal(folder)).home)
        else:
            portal = ForkedPortal(folder, DATABASE_URL=stack.enter_context(new_database(folder)))
            portal.run("restore", release / "gpuyard.backup")
        stack.enter_context(portal)
        pages = stack.enter_context(requests.Session())
        submit_form(pages, f"{portal.url}/sign-in/", username="bob", password=PASSWORD)
        people = {name: Api(portal.url, token) for name, token in recorded["tokens"].items()}
        yield SimpleNamespace(portal=portal, source=source, pages=pages, **people, **recorded)


def unpack(archive, home):
    """An upgrade leaves the state folder where it is, and its attempts name it by its path."""
    home.mkdir(mode=0o700)
    subprocess.run(["tar", "-xpf", archive, "--numeric-owner", "-C", home], check=True)
    for pattern in ("launch.json", "tasks/*/scratch/mounts.json"):
        for file in home.glob(f"attempts/*/*/{pattern}"):
            before = file.stat()
            file.write_text(file.read_text().replace(str(MADE_IN / "state"), str(home)))
            os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@contextmanager
def held(addresses):
    """The stored cluster's ports. They refuse the portal, and nobody else can listen there."""
    with ExitStack() as stack:
        for host, port in addresses:
            holder = stack.enter_context(socket.socket())

            def take(holder=holder, address=(host, port)):
                with suppress(OSError):  # Another run of these tests may have it.
                    holder.bind(address)
                    return True

            wait_for(take, 300, f"{host}:{port} to be free")
        yield
