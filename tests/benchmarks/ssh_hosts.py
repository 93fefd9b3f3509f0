"""What reading hosts by ssh costs a running portal: python -m tests.benchmarks.ssh_hosts [N]"""

import os
import random
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.benchmarks.reporting import say, table, verdict
from tests.devices.plugins.stand_ins import gpu, process, report
from tests.running_portal import Portal
from tests.sshd import ssh_hosts
from tests.support import wait_for

SECONDS, CARDS, TARGET_CORES = 120, 8, 0.25
# Driver 595 writes 850 lines and 46 kB for a card, most of which says nothing that we read.
REST = "".join(f"\t\t<some_other_figure>{n:6} MHz</some_other_figure>\n" for n in range(850))


def renew(hosts, chance):
    """Every reading changes, and half of the cards have a process."""
    for number, host in enumerate(hosts):
        cards = (
            gpu(
                n,
                uuid=f"GPU-{number}-{n}",
                total="81920 MiB",
                used=f"{chance.randrange(9000, 80000) * (n % 2)} MiB",
                utilization=f"{chance.randrange(100) * (n % 2)} %",
                processes=process(os.getpid(), "python", used="9000 MiB") * (n % 2),
                more=REST,
            )
            for n in range(CARDS)
        )
        # By renaming, as the portal may be reading it.
        (draft := host.home / "draft").write_bytes(report(*cards))
        draft.rename(host.home / "bin" / "nvidia-smi -x -q")


def cpu_seconds(portal):
    """Of all its processes, the ssh clients among them, and of those that have ended."""
    total = 0
    for each in portal.services():
        with suppress(psutil.NoSuchProcess):
            total += sum(each.cpu_times()[:4])
    return total


def cores(portal, seconds, meanwhile=lambda: None):
    cpu, start = cpu_seconds(portal), time.monotonic()
    while time.monotonic() - start < seconds:
        meanwhile()
        time.sleep(15)
    return (cpu_seconds(portal) - cpu) / (time.monotonic() - start)


def main(count):
    chance = random.Random(0)
    with (
        tempfile.TemporaryDirectory() as folder,
        ssh_hosts(Path(folder), count) as hosts,
        Portal(Path(folder, "portal")) as portal,
    ):
        api = portal.add_user("viewer")

        def fresh_cards():
            cards = api.get("devices/", cluster="lab", limit=1000).json()["results"]
            return sum(not card["stale"] for card in cards)

        idle = cores(portal, 30)
        for host in hosts:
            host.tool("nvidia-smi").says("-x -q", "")
        renew(hosts, chance)
        hosts.admit(portal.home)
        say(portal.run("cluster", "add", "lab", "--ssh", hosts.addresses, check=False).stdout[:300])

        def clients():
            return [each for each in portal.services() if each.name() == "ssh"]

        wait_for(lambda: len(clients()) == count, 180)
        logins = hosts.logins
        busy = cores(portal, SECONDS, lambda: renew(hosts, chance))
        assert fresh_cards() == min(count * CARDS, 1000)
        memory = sum(each.memory_full_info().pss for each in clients())
        table(
            [f"{count} hosts of {CARDS} cards", "Measured", "Target"],
            ["Cores, for the whole portal", f"{busy:.2f}", verdict(busy < TARGET_CORES)],
            ["The same with no host", f"{idle:.2f}", ""],
            ["Memory of the ssh clients", f"{memory >> 20} MiB", ""],
            [f"Logins in {SECONDS} s", hosts.logins - logins, ""],
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100)
