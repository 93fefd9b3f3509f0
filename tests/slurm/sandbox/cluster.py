"""Starts, disturbs and stops the sandbox's daemons."""

import contextlib
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Self

import psutil

from tests.sandboxing.errors import SandboxError
from tests.sandboxing.ports import claimed_addresses

from .add_account import PORTAL
from .configuration import (
    ACCOUNTING,
    ADD_ACCOUNT,
    GATE,
    NODE_PORTS,
    PYTHON,
    template,
    with_settings,
    write_files,
)
from .hardware import TYPES, write_card
from .machine import Machine, own_cgroups
from .starting import WITH_ROOT, is_open, locked, need_programs, wait_until

PEOPLE = {PORTAL: "lab", "alice": "vision", "bob": "vision", "carol": "speech"}
COMMANDS = {
    "munged": ("setpriv", "--reuid=munge", "--regid=munge", "--clear-groups", "munged", "-F"),
    "mariadbd": ("mariadbd",),
    "slurmdbd": ("slurmdbd", "-D"),
    "slurmctld": ("slurmctld", "-D", "-i"),  # -i: also after a test has changed what is accounted.
    "sshd": ("/usr/sbin/sshd", "-D", "-e"),
}
# The cgroup namespace is entered from elsewhere, so a node has to move to the root of it.
NODE = """\
for procs in /sys/fs/cgroup/*/cgroup.procs; do [ ! -e $procs ] || echo $$ > $procs; done
exec nsenter --uts=/run/sandbox/$0 slurmd -D -N $0
"""
FIRST_USE_RULE = f"{PORTAL} ALL=(root) NOPASSWD: {ADD_ACCOUNT}\n"
FIRST_USE = f"""\
#!/bin/sh
for word; do
  [ "$before" != -u ] || /usr/bin/sudo -n {ADD_ACCOUNT} "$word" </dev/null >&2
  before=$word
done
exec /usr/bin/sudo "$@"
"""


class Sandbox(Machine):
    """Its homes, accounting and host key stay in `folder` from one start to the next."""

    nodes = tuple(TYPES)
    gate = GATE

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.port = 0
        self.confined = False
        self._cleanup = contextlib.ExitStack()

    @classmethod
    def attach(cls, folder: Path) -> Self:
        """To one that another process has started, and will stop."""
        sandbox = cls(folder)
        with contextlib.suppress(OSError):
            vars(sandbox).update(json.loads((sandbox.folder / "running.json").read_text()))
            if sandbox.outside("/etc/slurm").samefile(sandbox.folder / "conf"):
                return sandbox
        raise SandboxError(f"No sandbox is running in {folder}, or it is still starting.")

    def __enter__(self) -> Self:
        if os.geteuid() != 0:
            raise SandboxError("This Slurm sandbox needs root.")
        need_programs(WITH_ROOT)
        with contextlib.ExitStack() as stack:
            stack.enter_context(locked(self.folder))
            (running := self.folder / "running.json").unlink(missing_ok=True)
            claim = claimed_addresses({"ssh": "127.0.0.1"}, self.folder / "ports.json")
            self.port = int(stack.enter_context(claim)["ssh"].partition(":")[2])
            self.confined = bool(cgroups := own_cgroups())
            write_files(self.folder, confined=self.confined)
            stack.enter_context(self.booted(cgroups))
            self._start_daemons()
            facts = {name: getattr(self, name) for name in ("pid", "port", "confined")}
            running.write_text(json.dumps(facts))
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        with self._cleanup:
            self.stop_daemon("slurmctld")  # So that it saves its state.

    @property
    def address(self) -> str:
        return f"ssh://{PORTAL}@127.0.0.1:{self.port}"

    @property
    def connecting_options(self) -> list[str]:
        """For `gpuyard cluster add`."""
        return [
            *("--slurm", self.address, "--run-as", "sudo", "--own-names"),
            *("--opportunistic-partition", "low", "--simulated-devices"),
        ]

    def add_account(self, name: str, slurm_account: str = "lab") -> None:
        self.run("root", ADD_ACCOUNT, name, slurm_account)

    def authorize(self, account: str, line: str) -> None:
        """Add a line to the account's authorized_keys."""
        add = 'mkdir -p .ssh; grep -qsxFe "$1" $0 || printf "%s\\n" "$1" >> $0'
        self.run(account, "sh", "-c", add, ".ssh/authorized_keys", line.strip())

    def admit(self, portal_home: Path) -> None:
        """What an operator does for a portal: install the gate, and let its key run only that."""
        from jobs.engines.slurm.gate import loader
        from jobs.engines.ssh import Client

        public_key = Client(portal_home / "keys" / "ssh").public_key()
        self.write(GATE, loader.script(PYTHON), 0o755)
        self.authorize(PORTAL, f'restrict,command="{GATE}" {public_key}')

    def make_accounts_on_first_use(self) -> None:
        """For whatever name the portal gives to sudo, so that its newest user can run a job."""
        self.run("root", "tee", "-a", "/etc/sudoers", input=FIRST_USE_RULE)
        self.write("/usr/local/bin/sudo", FIRST_USE, 0o755)

    def set_utilization(self, node: str, minor: int, percent: int, used_mib: int = 0) -> None:
        write_card(self.folder / "cards", node, minor, percent, used_mib)

    def cancel_all(self) -> None:
        if jobs := self._jobs():
            self.run("root", "scancel", "--quiet", *jobs, check=False)
            wait_until(lambda: not self._jobs(), self.log("slurmctld"))

    def start_daemon(self, name: str) -> None:
        """Returns once it answers. A node's slurmd goes by the node's name."""
        self._launch(name)
        self._await_daemon(name)

    def stop_daemon(self, name: str, *, jobs: bool = False) -> None:
        """sshd takes its connections along. With `jobs`, a node's whole machine crashes."""
        while found := self.processes(name) if jobs else self._processes_of(name):  # They fork.
            self._end(found, gently=not jobs and name != "sshd")

    @contextlib.contextmanager
    def stopped(self, name: str, *, jobs: bool = False) -> Iterator[None]:
        self.stop_daemon(name, jobs=jobs)
        try:
            yield
        finally:
            self.start_daemon(name)

    @contextlib.contextmanager
    def paused(self, name: str) -> Iterator[None]:
        """It takes connections, and answers none."""
        with contextlib.ExitStack() as stack:
            for process in self._processes_of(name):
                _signal(process.suspend)
                stack.callback(_signal, process.resume)
            yield

    @contextlib.contextmanager
    def configured(self, daemon: str = "slurmctld", **settings: object) -> Iterator[None]:
        """Restart slurmctld, or slurmdbd, with other settings. None removes one."""
        file = self.folder / "conf" / ("slurmdbd.conf" if daemon == "slurmdbd" else "slurm.conf")
        before = file.read_text()
        try:
            with self.stopped(daemon):
                file.write_text(with_settings(before, settings))
            yield
        finally:
            with self.stopped(daemon):
                file.write_text(before)

    @contextlib.contextmanager
    def forwarded(self, port: int) -> Iterator[None]:
        """Meanwhile this port of the machine's loopback leads to the same port inside."""
        self._relay(port, port)
        try:
            yield
        finally:
            self._end(self._relays(port))

    def _start_daemons(self) -> None:
        self.run("root", ADD_ACCOUNT)
        self._launch("munged")
        self._launch("sshd")
        if is_new := not (made := self.folder / "lib/made").exists():
            self.run("root", "find", "/var/lib/mysql", "-mindepth", "1", "-delete")
            self.run("root", "mariadb-install-db", "--skip-test-db", "--skip-name-resolve")
        self.start_daemon("mariadbd")
        self.run("root", "mariadb", input=template("database.sql"))
        self._await_daemon("munged")
        self.start_daemon("slurmdbd")
        if is_new:
            self.run("root", "sacctmgr", "-i", input=f"{ACCOUNTING}exit\n")
            made.touch()
        for name, slurm_account in PEOPLE.items():
            self.add_account(name, slurm_account)
        self.start_daemon("slurmctld")
        if not is_new:  # Their jobs died with them, but the machine's uptime does not show it.
            self.run("root", "scontrol", "update", "node=ALL", "state=down", "reason=restarted")
        for node in self.nodes:
            self._launch(node)
        for name in (*self.nodes, "sshd"):
            self._await_daemon(name)

    def _launch(self, name: str) -> None:
        if self._processes_of(name):
            return
        self._spawn(name, *(("sh", "-c", NODE, name) if name in TYPES else COMMANDS[name]))
        if name == "sshd":
            self._relay(self.port, 22)

    def _relay(self, outer: int, inner: int) -> None:
        self._spawn("relay", "relay", outer, inner, network=False)
        wait_until(lambda: is_open(outer), self.log("relay"))

    def _await_daemon(self, name: str) -> None:
        def listens(port: int) -> bool:
            table = Path(f"/proc/{self.pid}/net/tcp").read_text()
            return f":{port:04X} 00000000:0000 0A" in table

        def says(*command: str) -> str:
            return self.run("root", *command, check=False).stdout

        def has_joined() -> bool:
            state = says("sinfo", "-h", "-n", name, "-o", "%T").strip()
            return bool(state) and not state.startswith("unknown") and not state.endswith("*")

        # Slurm's commands wait for seconds before they try a closed port again.
        is_ready = {
            "munged": self.outside("/run/munge/munge.socket.2").exists,
            "mariadbd": self.outside("/run/mysqld/mysqld.sock").exists,
            "slurmdbd": lambda: listens(6819),
            "slurmctld": lambda: listens(6817) and "UP" in says("scontrol", "ping"),
            "sshd": lambda: listens(22),
        }.get(name, lambda: listens(NODE_PORTS[name]) and has_joined())
        wait_until(is_ready, self.log(name), lambda: bool(self._processes_of(name)))

    def _processes_of(self, name: str) -> list[psutil.Process]:
        if name in TYPES:
            return _matching(self.processes(name), lambda process: process.name() == "slurmd")
        found = _matching(self.processes(), lambda process: process.name().split("-")[0] == name)
        return found + self._relays(self.port) if name == "sshd" else found

    def _relays(self, port: int) -> list[psutil.Process]:
        return _matching(
            self.processes(), lambda p: p.name() == "relay" and p.cmdline()[-2:-1] == [str(port)]
        )

    def _end(self, processes: list[psutil.Process], *, gently: bool = False) -> None:
        if gently:
            for process in processes:
                _signal(process.terminate)
            processes = psutil.wait_procs(processes, 10)[1]
        for process in processes:
            _signal(process.kill)
        psutil.wait_procs(processes, 10)

    def _jobs(self) -> list[str]:
        return self.run("root", "squeue", "-ah", "-o", "%A").stdout.split()


def _matching(
    processes: list[psutil.Process], matches: Callable[[psutil.Process], bool]
) -> list[psutil.Process]:
    found = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if matches(process):
                found.append(process)
    return found


def _signal(send: Callable[[], None]) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        send()
