"""The sandbox's files: those of deploy/slurm, and what it takes to fit a lab into one machine."""

import grp
import pwd
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from .add_account import FIRST_ID, GROUP, PORTAL
from .hardware import MINOR_NUMBERS, SHARDS, TYPES, write_card

HERE = Path(__file__).parent
TEMPLATES = HERE.parents[2] / "deploy/slurm"
GATE = "/usr/local/libexec/gpuyard-gate"
ADD_ACCOUNT = "/usr/local/sbin/add-account"
PYTHON = "/usr/bin/python3"
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
NODE_PORTS = {node: 7001 + number for number, node in enumerate(TYPES)}
SYSTEM_ACCOUNTS = ("root", "nobody", "slurm", "munge", "mysql", "sshd")

Settings = Mapping[str, object]
NO_ACCOUNTING: Settings = {
    "AccountingStorageType": "accounting_storage/none",
    "AccountingStorageTRES": None,
}
NO_CGROUPS: Settings = {"ProctrackType": "proctrack/linuxproc", "TaskPlugin": "task/none"}
ON_ONE_MACHINE: Settings = {
    "SlurmdSpoolDir": "/var/lib/slurm/%n",
    "SlurmdPidFile": "/run/slurmd-%n.pid",
    "SlurmdParameters": "config_overrides",  # The nodes claim more than the machine has.
    "DebugFlags": "NO_CONF_HASH",  # Tests change settings without restarting the nodes.
    "DefMemPerCPU": 500,
    "GresTypes": "gpu,shard",
    "AccountingStorageTRES": "gres/gpu,gres/gpu:a100,gres/gpu:t4,gres/shard",
    # By default a job may wait 3 s to be looked at, and a heterogeneous one 30 s.
    "SchedulerParameters": "batch_sched_delay=0,sched_interval=2,bf_interval=2",
}

ACCOUNTING = """\
add cluster lab
add qos high Priority=100
add qos short MaxWall=10
modify cluster lab set QOS=normal,high,short
add account lab,vision,speech
"""
MARIADB = """\
[client-server]
socket={socket}
[mysqld]
datadir={data}
tmpdir={data}
skip-networking
innodb_buffer_pool_size=32M
innodb_log_file_size=8M
innodb_file_per_table=0
innodb_flush_log_at_trx_commit=2
innodb_flush_method=nosync
debug-no-sync
key_buffer_size=1M
aria_pagecache_buffer_size=2M
"""
SSHD = f"""\
ListenAddress 127.0.0.1
HostKey /var/lib/ssh/host_key
AuthenticationMethods publickey
SetEnv PATH={PATH}
"""
SUDOERS = f"""\
Defaults env_reset, secure_path="{PATH}"
root ALL=(ALL:ALL) ALL
{PORTAL} ALL=(%{GROUP}) NOPASSWD: {GATE} ""
"""


def with_settings(text: str, settings: Settings) -> str:
    """None removes a setting. A list stands for several lines, as of `NodeName`."""
    for key, value in settings.items():
        text = re.sub(f"(?mi)^{key}=.*\n", "", text)
        values = value if isinstance(value, list) else [] if value is None else [value]
        text += "".join(f"{key}={each}\n" for each in values)
    return text


def slurm_conf(host: str, ports: Mapping[str, int], settings: Settings) -> str:
    nodes = [
        f"{node} NodeAddr={host} Port={ports[node]} CPUs=16 RealMemory=16000 Gres=gpu:{kind}:4"
        + (f",shard:{SHARDS[node]}" if node in SHARDS else "")
        for node, kind in TYPES.items()
    ]
    text = re.sub(r"GraceTime=\d+", "GraceTime=5", template("slurm.conf"))
    return with_settings(text, {**ON_ONE_MACHINE, "NodeName": nodes, **settings})


def gres_conf() -> str:
    shards = (f"NodeName={node} Name=shard Count={count}\n" for node, count in SHARDS.items())
    return template("gres.conf") + "".join(shards)


def cgroup_conf() -> str:
    # The nodes' cores are made up. For version 2 slurmd needs systemd, even to confine nothing.
    settings = {"ConstrainCores": None, "CgroupPlugin": "cgroup/v1"}
    return with_settings(template("cgroup.conf"), settings)


def slurmdbd_conf(settings: Settings) -> str:
    return with_settings(template("slurmdbd.conf"), {"Parameters": "PreserveCaseUser", **settings})


def my_cnf(data: str | Path, socket: str | Path) -> str:
    return MARIADB.format(data=data, socket=socket)


def template(name: str) -> str:
    return (TEMPLATES / name).read_text()


def write_files(folder: Path, *, confined: bool) -> None:
    """boot.sh copies `files` over the root, and mounts the other folders."""
    for name in ("files", "conf"):
        shutil.rmtree(folder / name, ignore_errors=True)
    users = list(map(pwd.getpwnam, SYSTEM_ACCOUNTS))
    groups = sorted({f"{grp.getgrgid(u.pw_gid).gr_name}:x:{u.pw_gid}:\n" for u in users})
    files = {
        "conf/slurm.conf": slurm_conf("127.0.0.1", NODE_PORTS, {} if confined else NO_CGROUPS),
        "conf/gres.conf": gres_conf(),
        "conf/cgroup.conf": cgroup_conf(),
        "conf/slurmdbd.conf": slurmdbd_conf({}),
        "files/etc/passwd": "".join(
            f"{u.pw_name}:*:{u.pw_uid}:{u.pw_gid}::{u.pw_dir}:{u.pw_shell}\n" for u in users
        ),
        "files/etc/group": "".join([*groups, f"{GROUP}:x:{FIRST_ID}:\n"]),
        "files/etc/shadow": "",
        "files/etc/nsswitch.conf": "passwd: files\ngroup: files\nshadow: files\nhosts: files\n",
        "files/etc/hosts": "".join(f"127.0.0.1 {name}\n" for name in ("localhost", "head", *TYPES)),
        "files/etc/mysql/my.cnf": my_cnf("/var/lib/mysql", "/run/mysqld/mysqld.sock")
        + "user=mysql\n",
        "files/etc/ssh/sshd_config": SSHD,
        "files/etc/sudoers": SUDOERS,
    }
    programs = {
        "files/usr/local/bin/nvidia-smi": "nvidia_smi.py",
        "files/usr/local/sbin/relay": "relay.py",
        f"files{ADD_ACCOUNT}": "add_account.py",
    }
    for path, source in programs.items():
        files[path] = f"#!{PYTHON} -IS\n{(HERE / source).read_text()}"
    for name in ("cards", "lib", "log", "run", "srv"):
        _make_folder(folder, name)
    for path, text in files.items():
        _make_folder(folder, Path(path).parent)
        (folder / path).write_text(text)
        (folder / path).chmod(0o755 if path in programs else 0o644)
    (folder / "conf/slurmdbd.conf").chmod(0o600)
    for node, minors in MINOR_NUMBERS.items():
        for minor in minors:
            write_card(folder / "cards", node, minor)


def _make_folder(folder: Path, relative: str | Path) -> None:
    """Open to all, whatever the umask."""
    for part in Path(relative).parts:
        (folder := folder / part).mkdir(exist_ok=True)
        folder.chmod(0o755)
