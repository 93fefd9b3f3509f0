"""Machines to ssh into: a real sshd on loopback, where each address has vendor tools of its own.

with ssh_hosts(tmp_path, 2) as hosts:
    hosts.admit(portal_home)
    hosts[0].tool("nvidia-smi").says("-x -q", report(gpu()))
    portal.run("cluster", "add", "lab", "--ssh", hosts.addresses)
"""

import getpass
import os
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import psutil

from jobs.engines.sources import ssh_command, ssh_connection
from jobs.engines.sources.config import SourcesConfig
from jobs.engines.sources.ssh import KEY_NAME, sources_of
from jobs.engines.ssh import Client
from tests.devices.plugins.stand_ins import Tool
from tests.support import free_port, require, wait_for

SSHD = "/usr/sbin/sshd"
MOST_ADDRESSES = 16  # That one sshd listens on.
# Root's sshd insists on /run/sshd, so it gets a /run of its own.
WITH_OWN_RUN = (
    "unshare",
    "-m",
    "sh",
    "-c",
    'mount -t tmpfs - /run; mkdir /run/sshd; exec "$@"',
    "-",
)
CONFIG = """\
HostKey "{folder}/host_key"
AuthenticationMethods publickey
KexAlgorithms curve25519-sha256
StrictModes no
PidFile none
MaxStartups 100
"""
OF_HOST = """\
Match LocalAddress {host.name}
  AuthorizedKeysFile "{host.home}/authorized_keys"
  Banner "{host.home}/banner"
  SetEnv "HOME={host.home}" "PATH={host.home}/bin:/usr/bin:/bin"
"""


@dataclass
class Host:
    name: str
    port: int
    home: Path  # With its .bashrc, banner and authorized_keys.

    def __post_init__(self):
        (self.home / "bin").mkdir(parents=True)
        self._tools = {}

    @property
    def address(self):
        return f"{getpass.getuser()}@{self.name}:{self.port}"

    def tool(self, name):
        return self._tools.setdefault(name, Tool(self.home / "bin" / name))

    def authorize(self, line):
        (self.home / "authorized_keys").write_text(f"{line}\n")


class Hosts(list):
    def __init__(self, folder, count):
        port = free_port()
        super().__init__(Host(f"127.0.0.{n + 2}", port, folder / f"host{n}") for n in range(count))
        self.folder, self._daemons = folder, []

    @property
    def addresses(self):
        """For `--ssh`."""
        return ",".join(host.address for host in self)

    def admit(self, portal_home):
        """What an admin does with the line that the portal prints."""
        client = Client(Path(portal_home) / "keys" / "ssh", KEY_NAME)
        line = client.authorized_line(ssh_command.command())
        for host in self:
            host.authorize(line)

    def start(self):
        if not (key := self.folder / "host_key").exists():
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
        for first in range(0, len(self), MOST_ADDRESSES):
            hosts, config = self[first : first + MOST_ADDRESSES], self.folder / f"config{first}"
            config.write_text(
                CONFIG.format(folder=self.folder)
                + "".join(f"ListenAddress {host.name}:{host.port}\n" for host in hosts)
                + "".join(OF_HOST.format(host=host) for host in hosts)
            )
            (log := config.with_suffix(".log")).write_text("")
            wrapper = WITH_OWN_RUN if os.geteuid() == 0 else ()
            self._daemons.append(psutil.Popen([*wrapper, SSHD, "-D", "-f", config, "-E", log]))
            wait_for(lambda log=log, own=hosts: log.read_text().count("listening") == len(own))

    def processes(self):
        return [each for daemon in self._daemons for each in daemon.children(recursive=True)]

    def stop(self):
        """As if the machines were switched off."""
        for process in [*self._daemons, *self.processes()]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        while self._daemons:
            self._daemons.pop().wait()

    @property
    def logins(self):
        return sum(log.read_text().count("Accepted publickey") for log in self.folder.glob("*.log"))


def ssh_sources(client, typed, user=""):
    return sources_of(SourcesConfig(ssh_hosts=typed, ssh_user=user), SimpleNamespace(ssh=client))


@contextmanager
def ssh_hosts(folder, count=1):
    require("ssh", SSHD)
    hosts = Hosts(folder / "sshd", count)
    try:
        hosts.start()
        yield hosts
    finally:
        hosts.stop()
        ssh_connection.kept.close()
