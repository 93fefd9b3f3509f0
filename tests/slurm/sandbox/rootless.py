"""What is left of the sandbox without root: the same nodes and accounting, for one account."""

import getpass
import ipaddress
import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.sandboxing.daemon import Daemon
from tests.sandboxing.errors import SandboxError
from tests.sandboxing.ports import claimed_addresses

from . import configuration as files
from .hardware import TYPES
from .starting import WITHOUT_ROOT, is_open, locked, need_programs, wait_until


@contextmanager
def rootless_slurm(folder: Path) -> Iterator[Path]:
    """Gives the path of its slurm.conf."""
    need_programs(WITHOUT_ROOT)
    host = _loopback_of_this_machine()
    with ExitStack() as stack:
        stack.enter_context(locked(folder))
        # The path of a socket has to be short.
        run = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp")))
        services = dict.fromkeys(("slurmctld", "slurmdbd", *TYPES), host)
        addresses = stack.enter_context(claimed_addresses(services, folder / "ports.json"))
        ports = {name: int(address.partition(":")[2]) for name, address in addresses.items()}
        _write_files(folder, run, host, ports)
        variables = {
            "PATH": files.PATH,
            "USER": getpass.getuser(),  # mariadb-install-db gives this account every right.
            "SLURM_CONF": str(folder / "slurm.conf"),
            "MYSQL_UNIX_PORT": str(run / "mysqld.sock"),
        }

        def call(*argv: str, input: str = "") -> str:
            done = subprocess.run(argv, env=variables, input=input, capture_output=True, text=True)
            if done.returncode:
                raise SandboxError(f"{argv[0]} failed: {done.stdout}{done.stderr}")
            return done.stdout

        def start(name: str, program: str, *options: str) -> Daemon:
            command = [str(shutil.which(program, path=files.PATH)), *options]
            daemon = Daemon(command, variables, folder / f"log/{name}.log")
            stack.callback(daemon.stop)
            wait_until(
                lambda: is_open(ports[name], host) if name in ports else (run / name).exists(),
                daemon.log,
                lambda: not daemon.has_exited(),
            )
            return daemon

        call("mungekey", "--create", f"--keyfile={run}/key")
        places = (f"--{name}-file={run}/{name}" for name in ("key", "pid", "seed"))
        start("munge.sock", "munged", "--foreground", "-f", f"--socket={run}/munge.sock", *places)
        database = f"--defaults-file={folder}/my.cnf"
        if is_new := not (folder / "made").exists():
            shutil.rmtree(folder / "mysql", ignore_errors=True)
            call("mariadb-install-db", database, "--skip-test-db", "--skip-name-resolve")
        start("mysqld.sock", "mariadbd", database)
        start("slurmdbd", "slurmdbd", "-D")
        if is_new:
            own = f"add user name={getpass.getuser()} account=lab\n"
            call("sacctmgr", "-i", input=f"{files.ACCOUNTING}{own}exit\n")
            (folder / "made").touch()
        controller = start("slurmctld", "slurmctld", "-D")
        for node in TYPES:
            start(node, "slurmd", "-D", "-N", node)
        wait_until(lambda: "unk" not in call("sinfo", "-ho", "%t"), controller.log)
        try:
            yield folder / "slurm.conf"
        finally:  # So that it saves its state.
            subprocess.run(
                ["scontrol", "shutdown", "slurmctld"], env=variables, capture_output=True
            )
            controller.has_exited(wait_seconds=10)


def _loopback_of_this_machine() -> str:
    """Slurm listens either on every address, or on that of the machine's name."""
    name = socket.gethostname()
    if not ipaddress.ip_address(host := socket.gethostbyname(name)).is_loopback:
        raise SandboxError(
            f"Without root, Slurm would listen on {host}, the address of {name}, where other "
            "machines can reach it. Run this as root, which gives Slurm a private network."
        )
    return host


def _write_files(folder: Path, run: Path, host: str, ports: dict[str, int]) -> None:
    for name in ("log", "state"):
        (folder / name).mkdir(exist_ok=True)
    for minor in range(4):  # Slurm sets CUDA_VISIBLE_DEVICES only for files that are devices.
        (run / f"nvidia{minor}").symlink_to(os.devnull)
    user = getpass.getuser()
    common = {"SlurmUser": user, "AuthInfo": f"socket={run}/munge.sock"}
    common["CommunicationParameters"] = "NoInAddrAny,NoCtldInAddrAny"
    cluster = {
        "SlurmdUser": user,
        "SlurmctldHost": f"{socket.gethostname().partition('.')[0]}({host})",
        "SlurmctldPort": ports["slurmctld"],
        "SlurmctldPidFile": run / "slurmctld.pid",
        "SlurmdPidFile": run / "%n.pid",
        "SlurmdSpoolDir": run / "%n",
        "StateSaveLocation": f'"{folder}/state"',
        "AccountingStorageHost": host,
        "AccountingStoragePort": ports["slurmdbd"],
        "AccountingStoragePass": run / "munge.sock",
    }
    accounting = {"DbdPort": ports["slurmdbd"], "PidFile": run / "dbd.pid", "StorageUser": user}
    texts = {
        "slurm.conf": files.slurm_conf(host, ports, {**files.NO_CGROUPS, **common, **cluster}),
        "slurmdbd.conf": files.slurmdbd_conf(common | accounting),
        "gres.conf": files.gres_conf().replace("/dev/", f"{run}/"),
        "cgroup.conf": files.cgroup_conf(),
        "my.cnf": files.my_cnf(folder / "mysql", run / "mysqld.sock"),
    }
    for name, text in texts.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o600)
