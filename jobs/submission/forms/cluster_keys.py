"""The fields that only some kinds of cluster take, in each scheduler's words."""

from typing import Any

from devices.models import Cluster, Device
from devices.models.hardware import CHARGED_MODEL
from jobs.clusters.backends import last_poll, traits_of
from jobs.engines.backend import OPTIONAL_KEYS
from jobs.spec import GPU

CLUSTER_KEYS = (*OPTIONAL_KEYS, "placement")


def labels_on(cluster: Cluster) -> dict[str, str]:
    """Of the keys that it takes."""
    traits = traits_of(cluster)
    labels = {
        "queue": traits.queue.capitalize(),
        "node_label": traits.node_label.capitalize(),
        "account": traits.group or "Account",
        "qos": "QOS",
        "placement": "Placement",
        "image": "Docker image",
    }
    return {key: label for key, label in labels.items() if key in traits.spec_keys}


def described(cluster: Cluster) -> dict[str, Any]:
    """For clusters.js."""
    gpus = Device.objects.filter(node__cluster=cluster, resource=GPU, missing_since=None)
    models = gpus.order_by().values_list(CHARGED_MODEL, flat=True).distinct()
    seen = last_poll(cluster)
    return {
        "labels": labels_on(cluster),
        "sharesFiles": traits_of(cluster).shares_files,
        "known": {
            "queue": [queue.name for queue in (seen.queues if seen else ()) if not queue.closed],
            "gpu_model": sorted(filter(None, models)),
        },
    }


def takes(cluster: Cluster, data: dict[str, Any]) -> bool:
    return data.keys() & CLUSTER_KEYS <= traits_of(cluster).spec_keys
