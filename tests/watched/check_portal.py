"""From a list of hosts to a board, a ledger and an alert, with real sshd, Prometheus and Chromium.

It waits for a machine to be lost, so CI leaves it out. `SCREENSHOTS` names a folder for pictures.
"""

import getpass
import os

import pytest
from playwright.sync_api import expect

from tests import exporters
from tests.browser.conftest import chromium  # noqa: F401
from tests.browser.tab import DESKTOP, Tab
from tests.devices.plugins.stand_ins import gpu, process, report
from tests.exporters import Exporter, as_pod, dcgm, page, prometheus, uuid_of
from tests.running_portal import Portal
from tests.sshd import ssh_hosts
from tests.support import wait_for

ME = getpass.getuser()


def smi_report(host):
    def one(index, mib, use, processes=""):
        facts = {"total": "81559 MiB", "used": f"{mib} MiB", "utilization": f"{use} %"}
        model = "NVIDIA H100 80GB HBM3"
        return gpu(index, uuid=uuid_of(host, index), model=model, processes=processes, **facts)

    return report(one(0, 9000, 95, process(os.getpid(), "train.py", used="9000 MiB")), one(1, 0, 0))


@pytest.fixture
def hosts(tmp_path):
    with ssh_hosts(tmp_path, 2) as hosts:
        for n, host in enumerate(hosts):
            host.tool("nvidia-smi").says("-x -q", smi_report(f"gpu{n}"))
        yield hosts


@pytest.fixture
def metrics(tmp_path):
    """One machine that ssh reads too, and one with a card that two pods share."""
    shared = [dcgm("k8s-1", 0, 0, 30000, pod=f"serve-{n}", namespace="web") for n in (0, 1)]
    with (
        Exporter(page(dcgm("gpu0", 0, 95, 9000), dcgm("gpu0", 1))) as both,
        Exporter(page(*shared, dcgm("k8s-1", 1))) as pods,
        prometheus(
            tmp_path, [as_pod(both, "dcgm-a", "gpu0", "a"), as_pod(pods, "dcgm-b", "k8s-1", "b")]
        ) as url,
    ):
        yield url


def look_at(tab, name, path=None):
    if path:
        tab.page.goto(path)
    for width in (390, DESKTOP["width"]) if "SCREENSHOTS" in os.environ else ():
        tab.page.set_viewport_size(DESKTOP | {"width": width})
        tab.page.screenshot(path=f"{os.environ['SCREENSHOTS']}/{name}-{width}.png", full_page=True)
    tab.check_accessibility()


def test_hosts_become_a_board_a_ledger_and_an_alert(tmp_path, chromium, hosts, metrics):  # noqa: F811
    with Portal(tmp_path / "portal") as portal:
        tab = Tab(chromium, portal)
        tab.page.goto(portal.first_link)
        tab.sign_up("first-admin")
        api = portal.add_user("member")

        def cards():
            return sorted(
                (each["node"], each["state"], *(holder["user"] for holder in each["holders"]))
                for each in api.get("devices/").json()["results"]
            )

        refused = portal.run("cluster", "add", "lab", "--ssh", hosts.addresses, check=False)
        assert refused.returncode == 1
        for host in hosts:
            host.authorize(next(e for e in refused.stdout.splitlines() if "ssh-ed25519" in e))
        portal.run("cluster", "add", "lab")
        by_ssh = [(h.name, *state) for h in hosts for state in (("allocated", ME), ("free",))]
        assert cards() == by_ssh

        tab.page.goto("/settings/clusters/new/?engine=slurm")
        tab.page.get_by_text("Readings of its cards").click()
        look_at(tab, "slurm-form")
        look_at(tab, "settings", "/settings/")
        tab.follow("Watch machines")
        look_at(tab, "form")
        tab.page.get_by_text("More about Prometheus").click()
        tab.fill(name="k8s", prometheus=metrics, prometheus_user=exporters.USER)
        tab.fill(prometheus_password=exporters.PASSWORD)
        tab.press("Connect and check")
        expect(tab.page.locator("#checks")).to_contain_text("gpu0: The cluster lab has the same")
        look_at(tab, "cluster")
        assert cards() == [*by_ssh, ("k8s-1", "allocated", "web", "web"), ("k8s-1", "free")]

        def charged():
            rows = portal.run("usage", "--by", "user", GPUYARD_TOKEN=admin).stdout
            return ME in rows and "web" in rows

        admin = portal.run("token", "first-admin").stdout.strip()
        wait_for(charged, 90)
        look_at(tab, "board", "/devices/")
        tab.page.locator(".device.is-allocated a").last.click()
        look_at(tab, "card")

        hosts.stop()
        wait_for(lambda: cards()[0] == (hosts[0].name, "unknown"), 60)
        look_at(tab, "silent-card", tab.page.url)
        look_at(tab, "silent-board", "/devices/")
        tab.follow(hosts[1].name)
        expect(tab.page.locator("#changes")).to_contain_text("has been silent", timeout=120_000)
        look_at(tab, "silent-node")
        # The other cluster still hears from one of them.
        wait_for(lambda: ("gpu0", "allocated", "(someone)") in cards(), 60)
        assert len(cards()) == 6
        for name in ("", "capacity/", "details/"):
            look_at(tab, f"usage-{name.strip('/')}", f"/usage/{name}")
        assert "cannot be reached by ssh" in portal.run("doctor", "--no-trial", check=False).stdout
        tab.close()
        logs = [path.read_text() for path in portal.folder.rglob("*.log")]
        assert not [text for text in logs if "Traceback" in text]
