"""What a series' labels say: which card, on which machine, held by whom."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from jobs.engines.sources.base import Holder

LONGEST = 253  # Of a name in DNS, and in Kubernetes.
# Each pair as it is spelt now, and by dcgm-exporter 1 or with --use-old-namespace.
PODS = {"pod": "namespace", "pod_name": "pod_namespace"}
# Prometheus puts this before a label of the exporter's that it also has for the target.
PREFIXES = ("exported_exported_", "exported_", "")
NODES = ("kubernetes_node", "node", "nodename", "node_name", "NodeName", "k8s_node_name")
EXPORTERS_POD = re.compile(r"(.*-)?(dcgm|gpu)-exporter(-.*)?")
NO_MACHINE = re.compile(r"localhost(\..*)?|[0-9a-f]{12}")  # The second is a container's id.
LOOPBACK = re.compile(r"(localhost|127\.[\d.]+|\[::1\]):\d+")


def machine_at(authority: str) -> str:
    """Ports of this machine stay apart, since each may be a tunnel to another."""
    return authority if LOOPBACK.fullmatch(authority) else re.sub(r":\d+$", "", authority)


@dataclass
class Row:
    """The series that have the same labels."""

    labels: Mapping[str, str]
    # The labels of whatever was scraped, which say nothing of the work on its cards.
    of_target: Mapping[str, str]
    values: dict[str, float] = field(default_factory=dict)  # By the series' name.

    def first(self, *names: str) -> str:
        for name in names:
            if (value := self.labels.get(name)) and value.isprintable():
                return value[:LONGEST]
        return ""

    @property
    def target(self) -> tuple[str, str]:
        return self.first("job"), self.first("instance")

    @cached_property
    def kubernetes_target(self) -> str:
        """By its node if Prometheus tells that, since a new pod there has a new address."""
        target = Row(self.of_target, {})
        if not target.first(*PODS, "kubernetes_pod_name", "kubernetes_node"):
            return ""
        return target.first(*NODES) or " ".join(target.target)

    @property
    def uuid(self) -> str:
        """As nvidia-smi spells it. nvidia_gpu_exporter leaves out its first part."""
        found = re.fullmatch(r"(?:gpu-)?(\w[\w-]{0,60})", self.first("UUID", "uuid").lower(), re.A)
        return f"GPU-{found[1]}" if found else ""

    @property
    def device(self) -> str:
        """The number in `device="nvidia3"`."""
        return self.first("device").removeprefix("nvidia")

    @cached_property
    def host(self) -> tuple[int, str]:
        """Its machine's name, after a rank that is lower for a better one."""
        if node := self.first(*NODES):
            return 0, node
        name = self.first("Hostname", "hostname")
        if name and not (NO_MACHINE.fullmatch(name) or self._is_exporter(name)):
            return 1, name
        instance = self.first("exported_instance", "instance") or self.of_target.get("instance")
        return 2, machine_at(instance or name or "unknown")

    @cached_property
    def holders(self) -> list[Holder]:
        # nvidia_gpu_exporter knows of no work. Any pod that its series name is its own.
        if any(name.startswith("nvidia_smi_") for name in self.values):
            return []
        found = [Holder(job, job)] if (job := self.first("hpc_job")) else []
        for pod_label, namespace_label in PODS.items():
            pod = self.first(*(prefix + pod_label for prefix in PREFIXES))
            if pod and not self._is_exporter(pod):
                group = self.first(*(prefix + namespace_label for prefix in PREFIXES))
                return [*found, Holder(f"{group}/{pod}".removeprefix("/"), pod, group=group)]
        return found

    def _is_exporter(self, pod: str) -> bool:
        """By its name too, as a Prometheus that is only sent series has no targets."""
        own = (self.of_target.get(label) for label in (*PODS, "kubernetes_pod_name"))
        return pod in own or bool(EXPORTERS_POD.fullmatch(pod))
