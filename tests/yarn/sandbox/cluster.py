"""Starts, disturbs and stops the sandbox's daemons."""

import contextlib
import fcntl
import http.client
import json
import os
import re
import shutil
import socket
import time
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

from . import distribution
from .configuration import MASTER_HOST, NODE_HOSTS, NODE_LABEL, SERVICE_HOSTS, write_configuration
from .daemon import Daemon
from .errors import SandboxError
from .hardware import install_hardware
from .ports import choose_addresses

HADOOP_VERSION = "3.4.3"
START_SECONDS = 240
NAME_NODE = "org.apache.hadoop.hdfs.server.namenode.NameNode"
DATA_NODE = "org.apache.hadoop.hdfs.server.datanode.DataNode"
RESOURCE_MANAGER = "org.apache.hadoop.yarn.server.resourcemanager.ResourceManager"
NODE_MANAGER = "org.apache.hadoop.yarn.server.nodemanager.NodeManager"
DISTRIBUTED_SHELL = "org.apache.hadoop.yarn.applications.distributedshell.Client"
DAEMON_OPTIONS = ["-Xmx384m", "--add-opens=java.base/java.lang=ALL-UNNAMED"]


class Sandbox:
    """HDFS, a ResourceManager and two NodeManagers, with all their state in `folder`.

    Node 1 has the non-exclusive label `fast`. YARN lends such a node to tasks but not to
    ApplicationMasters, so those run on node 0. Without `devices`, it knows only CPUs and memory,
    and runs no opportunistic containers.
    """

    def __init__(
        self,
        folder: Path,
        progress: Callable[[str], None] = lambda message: None,
        version: str = HADOOP_VERSION,
        *,
        devices: bool = True,
        multi_node: bool = True,
    ) -> None:
        self._devices = devices
        self._multi_node = multi_node
        self.folder = folder.resolve()
        self.version = version
        self._progress = progress
        self._master = self.folder / "master"
        self._daemons: dict[str, Daemon] = {}
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    @property
    def resource_manager_url(self) -> str:
        return f"http://{self._addresses['yarn.resourcemanager.webapp.address']}"

    @property
    def webhdfs_url(self) -> str:
        return f"http://{self._addresses['dfs.namenode.http-address']}"

    @property
    def hdfs_uri(self) -> str:
        return f"hdfs://{self._addresses['dfs.namenode.rpc-address']}"

    def node_url(self, node: int) -> str:
        return f"http://{self._addresses[f'yarn.nodemanager.webapp.address@{NODE_HOSTS[node]}']}"

    def node_folder(self, node: int) -> Path:
        return self.folder / f"node-{node}"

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
        self._launch("datanode", DATA_NODE, user="hdfs")
        self._await_hdfs()

    def restart_resource_manager(self) -> None:
        """The new one knows no applications, and the nodes kill their containers to rejoin it."""
        self._daemons.pop("resourcemanager").stop()
        self._launch("resourcemanager", RESOURCE_MANAGER, user="yarn")
        for node in range(len(NODE_HOSTS)):
            if f"nodemanager-{node}" in self._daemons:
                self._await_node(node)

    @contextlib.contextmanager
    def scheduling(self, settings: dict[str, object]) -> Iterator[None]:
        """Change settings under `yarn.scheduler.capacity.` for a while."""
        url = f"{self.resource_manager_url}/ws/v1/cluster/scheduler-conf?user.name=yarn"
        changed = {f"yarn.scheduler.capacity.{key}": str(value) for key, value in settings.items()}
        before = {each["name"]: each["value"] for each in _request("GET", url)["property"]}

        def put(values: dict[str, Any]) -> None:
            entries = [{"key": key, "value": values.get(key)} for key in changed]
            _request("PUT", url, {"global-updates": {"entry": entries}})

        put(changed)
        try:
            yield
        finally:
            put(before)

    @contextlib.contextmanager
    def unlabelled(self) -> Iterator[None]:
        """Multi-node placement has a choice only among nodes that have the same label.

        It restarts node 1: the scheduler takes a node for unlabelled only as that node joins.
        """
        url = f"{self.resource_manager_url}/ws/v1/cluster/nodes/{self._node_id(1)}"
        _request("POST", f"{url}/replace-labels?user.name=yarn")
        try:
            self.kill_node(1, containers=True)
            self.start_node(1)
            yield
        finally:
            self._label_node(1)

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
        self._java("distributed-shell", [DISTRIBUTED_SHELL, *arguments], user, self._master)

    def _prepare(self) -> None:
        if not re.fullmatch(r"[\w/.+-]+", str(self.folder), re.ASCII):
            raise SandboxError(
                f"Hadoop's scripts cannot work in {self.folder}. "
                "Choose a folder with no spaces or special characters in its path."
            )
        self._java_program = distribution.find_program("java")
        self._home = distribution.install(self.version, self._progress)
        (self.folder / "logs").mkdir(parents=True, exist_ok=True)
        try:
            lock = self._cleanup.enter_context((self.folder / "lock").open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SandboxError(f"A sandbox is already running in {self.folder}.") from None
        for scratch in ("logs", "tmp"):
            shutil.rmtree(self.folder / scratch, ignore_errors=True)
            (self.folder / scratch).mkdir()
        (self.folder / "hosts").write_text(f"{MASTER_HOST} localhost {socket.gethostname()}\n")
        self._addresses = choose_addresses(SERVICE_HOSTS, self.folder / "ports.json")
        write_configuration(
            self._master, self._addresses, devices=self._devices, multi_node=self._multi_node
        )
        for node in range(len(NODE_HOSTS)):
            folder = self.node_folder(node)
            write_configuration(folder, self._addresses, node, devices=self._devices)
            install_hardware(node, folder)

    def _start_daemons(self) -> None:
        self._progress(f"Starting Hadoop {self.version}; its logs are in {self.folder / 'logs'}")
        self._launch("resourcemanager", RESOURCE_MANAGER, user="yarn")
        if not (self._master / "data/dfs/name/current/VERSION").exists():
            self._format_hdfs()
        self._launch("namenode", NAME_NODE, user="hdfs")
        self._launch("datanode", DATA_NODE, user="hdfs")
        for node in range(len(NODE_HOSTS)):
            self._launch_node(node)
        self._await_hdfs()
        self._progress(f"HDFS is up at {self.webhdfs_url}")
        for node in range(len(NODE_HOSTS)):
            self._await_node(node)
        self._label_node(1)
        self._progress(f"YARN is up at {self.resource_manager_url}, with simulated GPUs")

    def _format_hdfs(self) -> None:
        run = self._java("format", [NAME_NODE, "-format", "-force"], "hdfs", self._master)
        run.has_exited(wait_seconds=START_SECONDS)
        if not (self._master / "data/dfs/name/current/VERSION").exists():
            raise SandboxError(f"HDFS could not be formatted:\n{run.last_words()}")

    def _await_hdfs(self) -> None:
        def is_writable() -> bool:
            # Sticky like /tmp, so that any user can make a home and nobody can take another's.
            for path in ("user", "tmp"):
                url = f"{self.webhdfs_url}/webhdfs/v1/{path}?user.name=hdfs&permission=1777"
                _request("PUT", f"{url}&op=MKDIRS")
            url = f"{self.webhdfs_url}/webhdfs/v1/tmp/.ready?user.name=hdfs&op=CREATE"
            target = _request("PUT", f"{url}&overwrite=true&noredirect=true")["Location"]
            _request("PUT", target, "ready")
            return True

        self._await("HDFS", is_writable)

    def _await_node(self, node: int, since: float = 0) -> None:
        node_id = self._node_id(node)

        def has_joined() -> bool:
            _request("GET", f"{self.node_url(node)}/ws/v1/node/info")
            url = f"{self.resource_manager_url}/ws/v1/cluster/nodes/{node_id}"
            listed = _request("GET", url)["node"]
            return bool(listed["state"] == "RUNNING" and listed["lastHealthUpdate"] >= since * 1000)

        self._await(f"Node {node}", has_joined)

    def _label_node(self, node: int) -> None:
        url = f"{self.resource_manager_url}/ws/v1/cluster"
        labels = {"nodeLabelInfo": [{"name": NODE_LABEL, "exclusivity": False}]}
        _request("POST", f"{url}/add-node-labels?user.name=yarn", labels)
        query = f"user.name=yarn&labels={NODE_LABEL}"
        _request("POST", f"{url}/nodes/{self._node_id(node)}/replace-labels?{query}")

    def _node_id(self, node: int) -> str:
        return self._addresses[f"yarn.nodemanager.address@{NODE_HOSTS[node]}"]

    def _await(self, what: str, is_ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline:
            for name, daemon in self._daemons.items():
                if daemon.has_exited():
                    raise SandboxError(
                        f"The sandbox's {name} exited. {daemon.log} ends:\n{daemon.last_words()}"
                    )
            with contextlib.suppress(OSError, http.client.HTTPException):
                if is_ready():
                    return
            time.sleep(0.3)
        raise SandboxError(f"{what} was not up after {START_SECONDS} s. See {self.folder}/logs.")

    def _launch_node(self, node: int) -> None:
        name = f"nodemanager-{node}"
        self._daemons[name] = self._java(name, [NODE_MANAGER], "yarn", self.node_folder(node))

    def _launch(self, name: str, main_class: str, *, user: str) -> None:
        self._daemons[name] = self._java(name, [main_class], user, self._master)

    def _java(self, name: str, arguments: list[str], user: str, machine: Path) -> Daemon:
        conf = machine / "conf"
        # Containers inherit these. With its own hosts file a JVM never asks a name server.
        shared_options = [
            "-XX:TieredStopAtLevel=1",
            "-XX:+UseSerialGC",
            "-XX:-UsePerfData",
            "-XX:+UnlockDiagnosticVMOptions",
            "-XX:-BytecodeVerificationRemote",  # It is a good part of each JVM's start.
            "-Djava.net.preferIPv4Stack=true",
            f"-Djdk.net.hosts.file={self.folder}/hosts",
        ]
        environment = {
            "PATH": os.environ.get("PATH", os.defpath),
            "LANG": "C.UTF-8",
            "JAVA_HOME": str(self._java_program.parent.parent),
            "JAVA_TOOL_OPTIONS": " ".join(shared_options),
            "CLASSPATH": f"{conf}:{distribution.classpath(self._home)}",
            "HADOOP_USER_NAME": user,
            "HADOOP_CONF_DIR": str(conf),
            **{f"HADOOP_{part}_HOME": str(self._home) for part in ("COMMON", "HDFS", "YARN")},
        }
        command = [str(self._java_program), *DAEMON_OPTIONS, f"-Djava.io.tmpdir={self.folder}/tmp"]
        daemon = Daemon([*command, *arguments], environment, self.folder / f"logs/{name}.log")
        self._cleanup.callback(daemon.stop)
        return daemon


def _request(method: str, url: str, body: object = None) -> Any:
    request = urllib.request.Request(
        url,
        method=method,
        data=None if body is None else json.dumps(body).encode(),
        headers={"Accept": "application/json", "Content-Type": "application/json"},
    )
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with without_proxy.open(request, timeout=20) as reply:
        content = reply.read()
    return json.loads(content) if content.startswith(b"{") else None
