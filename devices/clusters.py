"""Adding, changing and removing YARN clusters, by page or by command."""

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import ProtectedError

from devices.errors import Refused, Unreachable
from devices.inventory import LOCAL_CLUSTER
from devices.models import Cluster


def save_cluster(cluster: Cluster) -> None:
    """Raises ValidationError. An address that does not answer is most likely mistyped."""
    if not cluster.is_yarn or cluster.name.lower() == LOCAL_CLUSTER:
        raise ValidationError(
            {"name": f"{cluster} is not a name for a YARN cluster. Choose another."}
        )
    cluster.full_clean(exclude=["polled_at"], validate_constraints=False)
    others = Cluster.objects.exclude(pk=cluster.pk)
    addresses = set(cluster.yarn_urls.split(","))
    for other in others:
        if other.name.lower() == cluster.name.lower():
            raise ValidationError({"name": "A cluster has this name already."})
        if addresses & set(other.yarn_urls.split(",")):
            raise ValidationError(
                {"yarn_urls": f"This is the cluster {other}, which is connected."}
            )
    if not Cluster.objects.filter(pk=cluster.pk, yarn_urls=cluster.yarn_urls).exists():
        try:
            cluster.resource_manager().info()
        except (Unreachable, Refused) as error:
            advice = "Give yarn.resourcemanager.webapp.address, usually on port 8088."
            raise ValidationError({"yarn_urls": f"{error} {advice}"}) from None
    with transaction.atomic():
        if cluster.is_default:
            others.update(is_default=False)
        cluster.save()


def remove_cluster(cluster: Cluster) -> None:
    try:
        cluster.delete()
    except ProtectedError:
        raise ValidationError(
            f"{cluster} has had jobs, whose logs and outputs are there, so it has to stay."
        ) from None
