"""Starts, disturbs and stops the sandbox's daemons."""

import contextlib
import fcntl
import os
import re
import shutil
import socket
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self
from unittest import mock

from devices.errors import Refused, Unreachable
from jobs.engines.yarn.hadoop import ResourceManager, WebHdfs
from jobs.engines.yarn.hadoop.service import Service
from tests.sandboxing.daemon import Daemon
from tests.sandboxing.errors import SandboxError
from tests.sandboxing.ports import claimed_addresses

from . import certificates, distribution, jvm, realm
from .access import Access
from .configuration import write_configuration, write_settings
from .hardware import install_hardware
from .production import HDFS, PORTAL, YARN
from .shape import MASTER_HOST, NODE_HOSTS, Shape

START_SECONDS = 240
NAME_NODE = "org.apache.hadoop.hdfs.server.namenode.NameNode"
DATA_NODE = "org.apache.hadoop.hdfs.server.datanode.DataNode"
RESOURCE_MANAGER = "org.apache.hadoop.yarn.server.resourcemanager.ResourceManager"
NODE_MANAGER = "org.apache.hadoop.yarn.server.nodemanager.NodeManager"
DISTRIBUTED_SHELL = "org.apache.hadoop.yarn.applications.distributedshell.Client"
HTTPFS = "org.apache.hadoop.fs.http.server.HttpFSServerWebServer"
HA_ADMIN = "org.apache.hadoop.hdfs.tools.DFSHAAdmin"
ZOOKEEPER = "org.apache.zookeeper.server.ZooKeeperServerMain"
# Short, so that the portal has to renew its own.
PORTAL_TICKET_SECONDS = 180


class Sandbox(Access):
    """HDFS, a ResourceManager and two NodeManagers, with all their state in `folder`.

    Node 1 has the non-exclusive label `fast`. YARN lends such a node to tasks but not to
    ApplicationMasters, so those run on node 0. The other arguments are those of `Shape`.
    """

    def __init__(
        self, folder: Path, progress: Callable[[str], None] = lambda message: None, **shape: Any
    ) -> None:
        super().__init__(folder, Shape(**shape))
        self._progress = progress
        self._daemons: dict[str, Daemon] = {}
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def start(self) -> None:
        try:
            self._prepare()
            self._start_daemons()
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        """End every daemon and container. HDFS's journal makes a gentler way needless."""
        self._daemons.clear()
        self._cleanup.close()

    def kill_node(self, node: int, *, containers: bool = False) -> None:
        """Crash a NodeManager or, with `containers`, its whole machine."""
        daemon = self._daemons.pop(f"nodemanager-{node}")
        if containers:
            daemon.stop()
        else:
            daemon.kill()

    def start_node(self, node: int) -> None:
        """Bring a killed node back. Does nothing to one that is running."""
        if f"nodemanager-{node}" not in self._daemons:
            launched_at = time.time()
            self._launch_node(node)
            self._await_node(node, launched_at)

    def kill_datanode(self) -> None:
        self._daemons.pop("datanode").stop()

    def start_datanode(self) -> None:
        self._launch("datanode", [DATA_NODE], "hdfs", self.master_folder(0))
        self._await_hdfs()

    def restart_resource_manager(self) -> None:
        """The new one knows no applications, and the nodes kill their containers to rejoin it."""
        self.kill_resource_manager(0)
        self.launch_resource_manager(0)
        self.active_resource_manager()
        for node in range(len(NODE_HOSTS)):
            if f"nodemanager-{node}" in self._daemons:
                self._await_node(node)

    def kill_resource_manager(self, master: int) -> None:
        self._daemons.pop(f"resourcemanager-{master}").stop()

    def launch_resource_manager(self, master: int) -> None:
        folder = self.master_folder(master)
        self._launch(f"resourcemanager-{master}", [RESOURCE_MANAGER], "yarn", folder)

    def active_resource_manager(self) -> int:
        """Waits for one. Nodes can join it seconds sooner, while it still makes its keys."""
        found = []

        def look() -> bool:
            for master, url in enumerate(self.resource_manager_urls):
                with contextlib.suppress(Unreachable):
                    ResourceManager(url, PORTAL, 5, self.security()).version()
                    found.append(master)
            return bool(found)

        self._await("A ResourceManager", look)
        return found[0]

    @contextlib.contextmanager
    def silent_resource_managers(self) -> Iterator[None]:
        """They take connections, and answer none."""
        with contextlib.ExitStack() as stack:
            for name, daemon in self._daemons.items():
                if name.startswith("resourcemanager"):
                    stack.enter_context(daemon.paused())
            yield

    def launch_name_node(self, master: int, settings: dict[str, object] | None = None) -> None:
        """In place of a running one. Of a pair, it starts on standby."""
        self.kill_name_node(master)
        options = [f"-D{key}={value}" for key, value in (settings or {}).items()]
        self._launch(
            f"namenode-{master}", [NAME_NODE, *options], "hdfs", self.master_folder(master)
        )

    def kill_name_node(self, master: int) -> None:
        if daemon := self._daemons.pop(f"namenode-{master}", None):
            daemon.stop()

    def activate_name_node(self, master: int) -> None:
        """What an operator, or a failover controller, does once the other one is dead."""
        service = Service("NameNode", self.webhdfs_urls[master], PORTAL, 30, self.security())
        self._await("The NameNode", lambda: bool(service.setting("fs.defaultFS")))
        self._run_to_end(
            "ha-admin", [HA_ADMIN, "-transitionToActive", "--forceactive", f"m{master}"]
        )
        self._await_hdfs()

    @contextlib.contextmanager
    def unlabelled(self) -> Iterator[None]:
        """Multi-node placement has a choice only among nodes that have the same label.

        It restarts node 1: the scheduler takes a node for unlabelled only as that node joins.
        """
        self._administer("POST", f"nodes/{self._node_id(1)}/replace-labels")
        try:
            self.kill_node(1, containers=True)
            self.start_node(1)
            yield
        finally:
            self._label_node(1)

    @contextlib.contextmanager
    def httpfs(self) -> Iterator[str]:
        """The address of a gateway to its HDFS, without Kerberos."""
        folder = self.folder / "httpfs"
        host, port = self._addresses["httpfs"].split(":")
        write_configuration(self.shape, folder, self._addresses, master=0)
        write_settings(
            folder / "conf/httpfs-site.xml",
            {"httpfs.http.hostname": host, "httpfs.http.port": port},
        )
        places = {"home": folder, "log": folder, "temp": folder, "config": folder / "conf"}
        options = [f"-Dhttpfs.{name}.dir={path}" for name, path in places.items()]
        self._launch("httpfs", [*options, HTTPFS], "httpfs", folder)
        try:
            self._await("HttpFS", lambda: bool(WebHdfs(self._url("httpfs"), "hdfs").status("/")))
            yield self._url("httpfs")
        finally:
            self._daemons.pop("httpfs").stop()

    def run_distributed_shell(
        self,
        user: str,
        command: str,
        gpus: int = 0,
        *,
        containers: int = 1,
        name: str = "DistributedShell",
        queue: str = "default",
    ) -> None:
        """Submit an application in the background, with `gpus` for each container."""
        options = {
            "jar": next(self._home.glob("share/hadoop/yarn/*-distributedshell-*.jar")),
            "appname": name,
            "queue": queue,
            "shell_command": command,
            "num_containers": containers,
            "master_memory": 384,
            "container_resources": f"memory-mb=256,vcores=1,yarn.io/gpu={gpus}",
            "timeout": 0,
        }
        arguments = [word for key, value in options.items() for word in (f"-{key}", str(value))]
        self._java(
            "distributed-shell", [DISTRIBUTED_SHELL, *arguments], user, self.master_folder(0)
        )

    def _prepare(self) -> None:
        if not re.fullmatch(r"[\w/.+-]+", str(self.folder), re.ASCII):
            raise SandboxError(
                f"Hadoop's scripts cannot work in {self.folder}. "
                "Choose a folder with no spaces or special characters in its path."
            )
        distribution.find_program("java")
        self._home = distribution.install(self.shape.version, self._progress)
        (self.folder / "logs").mkdir(parents=True, exist_ok=True)
        try:
            lock = self._cleanup.enter_context((self.folder / "lock").open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SandboxError(f"A sandbox is already running in {self.folder}.") from None
        for scratch in ("logs", "tmp"):
            shutil.rmtree(self.folder / scratch, ignore_errors=True)
            (self.folder / scratch).mkdir()
        self._jvm = jvm.Jvm(self._home, self.folder / "jdk")
        (self.folder / "hosts").write_text(f"{MASTER_HOST} localhost {socket.gethostname()}\n")
        self._addresses = self._cleanup.enter_context(
            claimed_addresses(self.shape.service_hosts, self.folder / "ports.json")
        )
        for master in self.shape.masters:
            write_configuration(
                self.shape, self.master_folder(master), self._addresses, master=master
            )
        for node in range(len(NODE_HOSTS)):
            write_configuration(self.shape, self.node_folder(node), self._addresses, node=node)
            isolated = self.shape.devices and not self.shape.names_holders
            install_hardware(node, self.node_folder(node), isolated=isolated)

    def _start_daemons(self) -> None:
        logs = self.folder / "logs"
        self._progress(f"Starting Hadoop {self.shape.version}; its logs are in {logs}")
        if self.shape.secure:
            self._start_realm()
        if self.shape.paired:
            self._launch_zookeeper()
        for master in self.shape.masters:
            self.launch_resource_manager(master)
        self._format_hdfs()
        self.launch_name_node(0)
        self._launch("datanode", [DATA_NODE], "hdfs", self.master_folder(0))
        for node in range(len(NODE_HOSTS)):
            self._launch_node(node)
        if self.shape.paired:  # The second NameNode is left to whoever needs it.
            self.activate_name_node(0)
        self._await_hdfs()
        self._progress(f"HDFS is up at {self.webhdfs_url}")
        self.active_resource_manager()
        for node in range(len(NODE_HOSTS)):
            self._await_node(node)
        if self.shape.scheduler == "capacity":
            self._label_node(1)
        if archiving := self._jvm.archiving_command():
            archiver = Daemon(archiving, {"PATH": os.defpath}, logs / "archiver.log")
            self._cleanup.callback(archiver.stop)
        self._progress(f"YARN is up at {self.resource_manager_url}, with simulated GPUs")

    def _start_realm(self) -> None:
        self.realm = realm.Realm(self.folder / "keys", self._addresses["kdc"])
        hosts = [MASTER_HOST, *NODE_HOSTS]
        self.realm.keytab("web", *(f"HTTP/{host}" for host in ["localhost", *hosts]))
        self.realm.keytab("hdfs", HDFS)
        self.realm.keytab("yarn", YARN)
        self.realm.keytab(PORTAL, ticket_seconds=PORTAL_TICKET_SECONDS)
        certificates.issue(self.realm.folder, hosts)
        self._daemons["kdc"] = self.realm.serve(self.folder / "logs/kdc.log")
        self._cleanup.callback(self._daemons["kdc"].stop)
        # Kerberos has one configuration for a whole process.
        variables = {"KRB5_CONFIG": str(self.realm.configuration)}
        self._cleanup.enter_context(mock.patch.dict(os.environ, variables))

    def _launch_zookeeper(self) -> None:
        host, port = self._addresses["zookeeper"].split(":")
        settings = self.folder / "zookeeper.cfg"
        settings.write_text(
            f"dataDir={self.folder}/zookeeper\nclientPortAddress={host}\nclientPort={port}\n"
            "admin.enableServer=false\nforceSync=no\n"
        )
        self._launch("zookeeper", [ZOOKEEPER, str(settings)], "yarn", self.master_folder(0))

    def _format_hdfs(self) -> None:
        first, *others = (self.master_folder(m) / "data/dfs/name" for m in self.shape.masters)
        if not (first / "current/VERSION").exists():
            self._run_to_end("format", [NAME_NODE, "-format", "-force"])
            if not (first / "current/VERSION").exists():
                raise SandboxError(f"HDFS could not be formatted. See {self.folder}/logs.")
            for other in others:
                shutil.copytree(first, other)

    def _await_hdfs(self) -> None:
        def is_writable() -> bool:
            # Sticky like /tmp, so that any user can make a home and nobody can take another's.
            for path in ("/user", "/tmp"):
                self.hdfs().mkdirs(path, 0o1777)
            return bool(self.hdfs().create("/tmp/.ready", b"ready", overwrite=True))

        self._await("HDFS", is_writable)

    def _await_node(self, node: int, since: float = 0) -> None:
        service = Service("NodeManager", self.node_url(node), PORTAL, 20, self.security())

        def has_joined() -> bool:
            service.json("GET", "/ws/v1/node/info", dict)
            listed = self._administer("GET", f"nodes/{self._node_id(node)}")["node"]
            return bool(listed["state"] == "RUNNING" and listed["lastHealthUpdate"] >= since * 1000)

        self._await(f"Node {node}", has_joined)

    def _await(self, what: str, is_ready: Callable[[], bool]) -> None:
        deadline, problem = time.monotonic() + START_SECONDS, ""
        while time.monotonic() < deadline:
            for name, daemon in self._daemons.items():
                if daemon.has_exited():
                    raise SandboxError(
                        f"The sandbox's {name} exited. {daemon.log} ends:\n{daemon.last_words()}"
                    )
            try:
                if is_ready():
                    return
            except (Unreachable, Refused) as error:
                problem = f"{error} "
            time.sleep(0.3)
        raise SandboxError(
            f"{what} was not up after {START_SECONDS} s. {problem}See {self.folder}/logs."
        )

    def _launch_node(self, node: int) -> None:
        self._launch(f"nodemanager-{node}", [NODE_MANAGER], "yarn", self.node_folder(node))

    def _launch(self, name: str, arguments: list[str], user: str, machine: Path) -> None:
        self._daemons[name] = self._java(name, arguments, user, machine)

    def _run_to_end(self, name: str, arguments: list[str]) -> None:
        self._java(name, arguments, "hdfs", self.master_folder(0)).has_exited(START_SECONDS)

    def _java(self, name: str, arguments: list[str], user: str, machine: Path) -> Daemon:
        options = [f"-Djdk.net.hosts.file={self.folder}/hosts"]  # So it never asks a name server.
        variables = {"HADOOP_USER_NAME": user}
        if self.shape.secure:
            options.append(f"-Djava.security.krb5.conf={self.realm.configuration}")
            if name == "ha-admin":
                own = self.security(HDFS)
                variables = {"KRB5PRINCIPAL": own.principal, "KRB5KEYTAB": own.keytab}
        variables |= self._jvm.environment(machine / "conf", options)
        command = [*self._jvm.command(name), f"-Djava.io.tmpdir={self.folder}/tmp", *arguments]
        daemon = Daemon(command, variables, self.folder / f"logs/{name}.log")
        self._cleanup.callback(daemon.stop)
        return daemon
