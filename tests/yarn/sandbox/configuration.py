"""Hadoop's configuration files for the sandbox."""

import os
import re
from pathlib import Path
from xml.sax.saxutils import escape

from . import production
from .shape import MASTER_HOST, NODE_HOSTS, NODE_LABEL, Shape

QUEUE_PERCENT = {"default": 70, "research": 30}
NODE_QUEUE_LENGTH = 2
SCHEDULER = "org.apache.hadoop.yarn.server.resourcemanager.scheduler"

LOG4J = """\
log4j.rootLogger=INFO,console
log4j.appender.console=org.apache.log4j.ConsoleAppender
log4j.appender.console.target=System.err
log4j.appender.console.layout=org.apache.log4j.PatternLayout
log4j.appender.console.layout.ConversionPattern=%d{ISO8601} %p %c{1}: %m%n
# These write a line for each request, and a portal polls for days.
log4j.logger.BlockStateChange=WARN
log4j.logger.datanode.webhdfs=WARN
log4j.logger.http.requests=WARN
log4j.logger.org.apache.hadoop.hdfs.StateChange=WARN
log4j.logger.org.apache.hadoop.hdfs.server.datanode=WARN
log4j.logger.org.apache.hadoop.hdfs.server.namenode.FSNamesystem.audit=WARN
"""

FAIR_QUEUES = """\
<allocations>
  <defaultQueueSchedulingPolicy>drf</defaultQueueSchedulingPolicy>
  <queueMaxAMShareDefault>-1</queueMaxAMShareDefault>
{}</allocations>
""".format(
    "".join(f'  <queue name="{q}"><weight>{n}</weight></queue>\n' for q, n in QUEUE_PERCENT.items())
)

OPTIONAL = re.compile("container-executor|resource-plugins|pluggable-device|opportunistic")

Settings = dict[str, object]


def write_configuration(
    shape: Shape,
    folder: Path,
    addresses: dict[str, str],
    *,
    master: int | None = None,
    node: int | None = None,
) -> None:
    """Fill `folder/conf` for a master's daemons, or for a node. Their data goes in `folder`."""
    shared = folder.parent / "shared"
    yarn = _yarn(shape, addresses)
    yarn |= _resource_manager(shared) if node is None else _node(shape, folder, addresses, node)
    files: dict[str, Settings] = {
        "core-site.xml": _core(folder, addresses[shape.hdfs_key("rpc-address", 0)]),
        "hdfs-site.xml": _hdfs({key: addresses[key] for key in shape.hdfs_addresses}),
        "yarn-site.xml": yarn,
        "capacity-scheduler.xml": _scheduler(shape.multi_node and shape.version >= "3.4"),
        "resource-types.xml": {"yarn.resource-types": "yarn.io/gpu,example.com/npu"},
    }
    if not shape.devices:  # A cluster as it comes.
        files["resource-types.xml"] = {}
        files["yarn-site.xml"] = {k: v for k, v in yarn.items() if not OPTIONAL.search(k)}
    for additions in (
        production.secured(folder.parent / "keys") if shape.secure else {},
        production.paired(shape, shared, addresses["zookeeper"], master) if shape.paired else {},
    ):
        for name, settings in additions.items():
            files[name] = files.get(name, {}) | settings
    conf = folder / "conf"
    conf.mkdir(parents=True, exist_ok=True)
    (conf / "log4j.properties").write_text(LOG4J)
    (conf / "fair-scheduler.xml").write_text(FAIR_QUEUES)
    for name, settings in files.items():
        write_settings(conf / name, settings)


def write_settings(path: Path, settings: Settings) -> None:
    properties = "".join(
        f"  <property><name>{key}</name><value>{escape(str(value))}</value></property>\n"
        for key, value in settings.items()
    )
    path.write_text(f"<configuration>\n{properties}</configuration>\n")


def _core(folder: Path, name_node: str) -> Settings:
    return {
        "fs.defaultFS": f"hdfs://{name_node}",
        "hadoop.tmp.dir": folder / "data",
        # Hadoop users here have no account on the machine.
        "hadoop.security.group.mapping": "org.apache.hadoop.security.NullGroupsMapping",
        "ipc.client.connect.retry.interval": 250,
        "hadoop.proxyuser.httpfs.hosts": MASTER_HOST,
        "hadoop.proxyuser.httpfs.users": "*",
    }


def _hdfs(addresses: dict[str, str]) -> Settings:
    return {
        **addresses,
        "dfs.datanode.hostname": MASTER_HOST,
        "dfs.replication": 1,
        # An append would otherwise look for a second DataNode.
        "dfs.client.block.write.replace-datanode-on-failure.enable": "false",
        "dfs.permissions.enabled": "true",
        "dfs.heartbeat.interval": 1,
        # By default an idle NameNode looks for deleted blocks a hundred times a second.
        "dfs.namenode.block.deletion.unlock.interval.ms": 1000,
        "dfs.namenode.safemode.extension": 0,
        "dfs.namenode.safemode.min.datanodes": 1,
        "dfs.webhdfs.rest-csrf.enabled": "true",
        "dfs.webhdfs.rest-csrf.browser-useragents-regex": ".*Mozilla.*,^python-requests.*",
    }


def _yarn(shape: Shape, addresses: dict[str, str]) -> Settings:
    settings: Settings = {
        **{key: addresses[key] for key in shape.yarn_addresses},
        **{shape.yarn_key("hostname", master): MASTER_HOST for master in shape.masters},
        "yarn.resourcemanager.connect.retry-interval.ms": 500,
    }
    if shape.scheduler == "fair":
        return settings | {
            "yarn.resourcemanager.scheduler.class": f"{SCHEDULER}.fair.FairScheduler",
            "yarn.resource-types.memory-mb.increment-allocation": 128,
        }
    return settings | {"yarn.node-labels.enabled": "true"}


def _resource_manager(folder: Path) -> Settings:
    return {
        "yarn.cluster.max-application-priority": 10,
        "yarn.nm.liveness-monitor.expiry-interval-ms": 12_000,
        "yarn.node-labels.fs-store.root-dir": (folder / "labels").as_uri(),
        "yarn.node-attribute.fs-store.root-dir": (folder / "attributes").as_uri(),
        "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms": 300,
        "yarn.resourcemanager.opportunistic-container-allocation.enabled": "true",
        # Lets tests change the scheduler's settings over REST.
        "yarn.scheduler.configuration.store.class": "memory",
        # Until this has passed, requests for more GPUs than any node has are accepted.
        "yarn.resourcemanager.work-preserving-recovery.scheduling-wait-ms": 0,
        "yarn.scheduler.minimum-allocation-mb": 128,
        "yarn.scheduler.maximum-allocation-mb": 8192,
        "yarn.scheduler.maximum-allocation-vcores": 8,
    }


def _node(shape: Shape, folder: Path, addresses: dict[str, str], node: int) -> Settings:
    host = NODE_HOSTS[node]
    settings = {
        "hostname": host,
        "log-dirs": folder / "containers",
        "resource.memory-mb": 8192,
        "resource.cpu-vcores": 8,
        "opportunistic-containers-max-queue-length": NODE_QUEUE_LENGTH,
        "vmem-check-enabled": "false",
        # Nothing reads the machine's load or a container's directory.info, and both cost CPU.
        "resource-monitor.interval-ms": 600_000,
        "container-monitor.interval-ms": 3000,
        "log-container-debug-info.enabled": "false",
        # By default Hadoop leaves the limit to cgroups, whether or not it uses them.
        "resource.memory.enforced": "false",
        "disk-health-checker.max-disk-utilization-per-disk-percentage": 100,
        "env-whitelist": "JAVA_HOME,JAVA_TOOL_OPTIONS,HADOOP_COMMON_HOME,HADOOP_HDFS_HOME,"
        "HADOOP_YARN_HOME,HADOOP_CONF_DIR,LANG",
        # Whitelisting PATH does nothing: the launch script's bash has set its own by then.
        "force.path": f"{folder}/bin:{os.environ.get('PATH', os.defpath)}",
        "container-executor.class": "sandbox.DeviceAssigningExecutor",
        "linux-container-executor.path": folder / "container-executor",
        "linux-container-executor.cgroups.mount-path": folder / "cgroup",
        "resource-plugins": "yarn.io/gpu",
        "resource-plugins.gpu.path-to-discovery-executables": folder,
        "pluggable-device-framework.enabled": "true",
        "pluggable-device-framework.device-classes": "sandbox.SimulatedNpuPlugin",
    }
    return {
        **{key: addresses[f"{key}@{host}"] for key in shape.node_addresses},
        **{f"yarn.nodemanager.{key}": value for key, value in settings.items()},
    }


def _scheduler(multi_node: bool) -> Settings:
    by_usage = f"{SCHEDULER}.placement.ResourceUsageMultiNodeLookupPolicy"
    settings: Settings = {
        "resource-calculator": "org.apache.hadoop.yarn.util.resource.DominantResourceCalculator",
        "maximum-am-resource-percent": 1,
        "multi-node-placement-enabled": str(multi_node).lower(),
        "multi-node-sorting.policy.names": "usage",
        "multi-node-sorting.policy": "usage",
        "multi-node-sorting.policy.usage.class": by_usage,
        # Or a reserved node can keep every other application off the rest. New in Hadoop 3.4.
        "skip-allocate-on-nodes-with-reserved-containers": "true",
        "root.queues": ",".join(QUEUE_PERCENT),
        f"root.accessible-node-labels.{NODE_LABEL}.capacity": 100,
    }
    for queue, percent in QUEUE_PERCENT.items():
        settings |= {
            f"root.{queue}.capacity": percent,
            f"root.{queue}.accessible-node-labels.{NODE_LABEL}.capacity": percent,
            # One user may fill the cluster from either queue.
            f"root.{queue}.user-limit-factor": 10,
        }
    return {f"yarn.scheduler.capacity.{key}": value for key, value in settings.items()}
