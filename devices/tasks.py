from celery import Task, shared_task

from devices import inventory, yarn_inventory
from devices.locks import lock
from devices.models import Cluster, Node


@shared_task(name="devices.poll_local")
def poll_local() -> None:
    with lock("poll-local", wait=False) as held:
        if held:
            inventory.poll_local()


@shared_task(name="devices.poll_yarn")
def poll_yarn() -> None:
    for cluster in Cluster.objects.filter(engine=Cluster.Engine.YARN):
        _send_slow(poll_cluster, cluster.pk)


# A lock for each cluster and node means that a silent one ties up a single thread.
@shared_task(name="devices.poll_cluster")
def poll_cluster(cluster_id: int) -> None:
    with lock(f"poll-cluster-{cluster_id}", wait=False) as held:
        if held and (cluster := Cluster.objects.filter(pk=cluster_id).first()):
            for node in yarn_inventory.poll_cluster(cluster):
                _send_slow(poll_node, node.pk)


@shared_task(name="devices.poll_node")
def poll_node(node_id: int) -> None:
    with lock(f"poll-node-{node_id}", wait=False) as held:
        if held and (node := Node.objects.select_related("cluster").filter(pk=node_id).first()):
            yarn_inventory.poll_node(node)


def _send_slow(task: "Task[[int], None]", row_id: int) -> None:
    task.apply_async((row_id,), queue="slow", expires=30)
