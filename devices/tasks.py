from celery import shared_task

from devices import inventory, yarn_inventory, yarn_rounds
from devices.locks import lock
from devices.models import Cluster


@shared_task(name="devices.poll_local")
def poll_local() -> None:
    with lock("poll-local", wait=False) as held:
        if held:
            inventory.poll_local()


@shared_task(name="devices.poll_yarn")
def poll_yarn() -> None:
    for cluster in Cluster.objects.in_service().filter(engine=Cluster.Engine.YARN):
        poll_cluster.apply_async((cluster.pk,), queue="slow", expires=30)


# A lock for each cluster means that a silent one ties up a single thread.
@shared_task(name="devices.poll_cluster")
def poll_cluster(cluster_id: int) -> None:
    with lock(f"poll-cluster-{cluster_id}", wait=False) as held:
        if held and (cluster := Cluster.objects.in_service().filter(pk=cluster_id).first()):
            yarn_rounds.begin(cluster, yarn_inventory.poll_cluster(cluster))
