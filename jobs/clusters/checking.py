"""Tries each thing that gpuyard needs of a connected cluster."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from django.contrib.auth.models import User

from devices.models import Cluster
from devices.node_states import NodeState
from jobs.clusters.accounts import account_of
from jobs.clusters.asking import ask_all
from jobs.clusters.backends import backend_for, inventory_of, is_known
from jobs.clusters.joining_readings import check_joining
from jobs.clusters.polling import poll_cluster, read_node, record_readings
from jobs.clusters.saving import store_settings
from jobs.clusters.sightings import merged_hosts
from jobs.clusters.watched import check_counting
from jobs.engines.backend import Checkup, Finding
from jobs.engines.fit import GPU
from jobs.engines.inventory import NodeReading
from jobs.engines.sources.kinds import check_sources
from jobs.engines.trial import try_a_job
from jobs.errors import Invalid

SAMPLED_NODES = 32
SAMPLED_PEOPLE = 5


def check_cluster(cluster: Cluster, *, trial: bool = True, retry: bool = True) -> Iterator[Finding]:
    """Polls the cluster too. With `trial`, it runs one tiny job there."""
    if cluster.retired_at:
        yield Finding("ok", "Retired", "It is not asked anything until it is brought back.")
        return
    poll_cluster(cluster)
    cluster.refresh_from_db()
    if not is_known(cluster):
        yield Finding("failure", "Engine", cluster.problem)
        return
    readings = {} if cluster.problem else _read_some_nodes(cluster)
    checkup = Checkup(inventory_of(cluster), cluster.problem, readings, _some_accounts(cluster))
    backend = backend_for(cluster)
    for finding in backend.checks(checkup):
        if finding.learned:
            store_settings(cluster, finding.learned)
        trial &= finding.level != "failure"
        yield finding
    yield from check_sources(backend, answers := ask_all(cluster, retry=retry))
    yield from check_counting(cluster)
    if answers and backend.traits.has_scheduler:
        yield from check_joining(cluster, merged_hosts(answers.values(), answers.keys()))
    account = backend.trial_account(checkup.accounts)
    if trial and backend.takes_jobs and account is not None:
        yield try_a_job(backend, account)


def _read_some_nodes(cluster: Cluster) -> dict[str, NodeReading]:
    nodes = cluster.nodes.filter(state=NodeState.RUNNING).exclude(address="")
    sample = sorted(nodes, key=lambda node: -node.total.get(GPU, 0))[:SAMPLED_NODES]
    with ThreadPoolExecutor(SAMPLED_NODES) as threads:
        readings = threads.map(partial(read_node, backend_for(cluster)), sample)
    by_node = dict(zip(sample, readings, strict=True))
    record_readings(cluster, {node.pk: reading for node, reading in by_node.items()})
    return {node.name: reading for node, reading in by_node.items()}


def _some_accounts(cluster: Cluster) -> list[str]:
    """The newest people's, as a rule that names users is most likely to lack those."""
    people = User.objects.filter(is_active=True).order_by("-id")
    if backend_for(cluster).why_mapped_only:
        people = people.filter(pk__in=cluster.accounts.values("user"))
    accounts = []
    for person in people[:SAMPLED_PEOPLE]:
        with suppress(Invalid):
            accounts.append(account_of(person, cluster))
    return accounts
