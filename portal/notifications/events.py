"""Turns what happened to jobs and devices into notifications."""

import logging
from collections import Counter, defaultdict
from datetime import timedelta

from django.contrib.auth.models import User
from django.db.models import Q
from django.template.defaultfilters import pluralize
from django.urls import reverse

from devices.health import ALERTS
from devices.models import Change, Cluster, Node
from devices.states import BY_NODE_STATE, OUT_OF_ORDER
from jobs.lifecycle.states import FINAL_STATES
from jobs.models import Allocation, Diagnosis, Event, Job, Reason, State, Sweep
from jobs.results.diagnosis.verdicts import diagnose_if_quick
from jobs.spec.values import format_seconds
from portal.models import Channel, Topic
from portal.notifications.bookmarks import bookmark_of, unread_ids
from portal.notifications.outbox import post

# A job often dies of a card's fault before the next poll sees the fault.
HELD_LATELY = timedelta(seconds=30)
LISTED = 10
FEW_MACHINES = 3

log = logging.getLogger(__name__)


def start_reading() -> None:
    bookmark_of(Event)
    bookmark_of(Change)


def post_news() -> None:
    """The bookmark is saved last. If this stops short of that, the keys keep repeats out."""
    for model, tell in ((Event, _tell_of_jobs), (Change, _tell_of_devices)):
        bookmark = bookmark_of(model)
        while ids := unread_ids(model, bookmark):
            tell(ids)
            bookmark.save()


def _tell_of_jobs(ids: list[int]) -> None:
    events = Event.objects.filter(
        Q(state__in=FINAL_STATES) | Q(state=State.RUNNING, reason=Reason.IDLE),
        pk__in=ids,
        job__owner__in=Channel.objects.values("owner"),
    ).exclude(job__cluster__is_simulated=True)
    sweeps = set()
    for event in events.select_related("job__owner", "job__sweep"):
        if event.state == State.RUNNING:
            tell_of_idle_job(event.job, f"warning-{event.pk}", event.message)
        elif event.job.sweep:
            sweeps.add(event.job.sweep)
        elif topic := _topic_of(event.job):
            _tell_of_end(event.job, topic)
    for sweep in sweeps:
        _tell_of_sweep(sweep)


def _topic_of(job: Job) -> Topic | None:
    if job.state == State.SUCCEEDED:
        return Topic.SUCCEEDED
    is_own_doing = job.state == State.CANCELLED and job.cancelled_by_id == job.owner_id
    return None if is_own_doing else Topic.FAILED


def _why(job: Job) -> list[str]:
    try:
        diagnose_if_quick(job)
    except Exception:  # Or one job's log would hold up everyone's messages, for ever.
        log.exception("Job %s could not be diagnosed", job.pk)
    found = Diagnosis.objects.filter(job=job).exclude(rule="").first()
    return list(dict.fromkeys([job.message, *([found.cause, found.advice] if found else [])]))


def _tell_of_end(job: Job, topic: Topic) -> None:
    lines = _why(job)
    if job.started_at and job.ended_at:
        seconds = max(round((job.ended_at - job.started_at).total_seconds()), 1)
        lines.append(f"It ended {format_seconds(seconds)} after it started.")
    title = f"Job {job.pk} {job.state}: {job.name}"
    post([job.owner], [topic], f"job-{job.pk}", title, lines, job.get_absolute_url())


def _tell_of_sweep(sweep: Sweep) -> None:
    if sweep.jobs.filter(ended_at=None).exists():
        return
    jobs = list(sweep.jobs.only("sweep", "state", "owner", "cancelled_by"))
    counts = Counter(job.state for job in jobs)
    tally = ", ".join(f"{counts[state]} {state}" for state in FINAL_STATES if counts[state])
    lines = [f"Of its {len(jobs)} job{pluralize(len(jobs))}, {tally}."]
    if failed := sweep.jobs.filter(state=State.FAILED).order_by("ended_at").first():
        lines += [f"Job {failed.pk} failed first.", *_why(failed)]
    topics = sorted({topic for job in jobs if (topic := _topic_of(job))})
    key, title = f"sweep-{sweep.pk}-{len(jobs)}", f"Sweep {sweep.pk} ended: {sweep.name}"
    post([sweep.owner], topics, key, title, lines, sweep.get_absolute_url())


def tell_of_idle_job(job: Job, occasion: str, message: str) -> None:
    """What leaves one job of a sweep idle will do the same to the rest."""
    key = f"idle-sweep-{job.sweep_id}" if job.sweep_id else f"idle-{job.pk}-{occasion}"
    title = f"Job {job.pk} is idle: {job.name}"
    post([job.owner], [Topic.IDLE], key, title, [message], job.get_absolute_url())


def _tell_of_devices(ids: list[int]) -> None:
    states = [state for state, meaning in BY_NODE_STATE.items() if meaning in OUT_OF_ORDER]
    changes = Change.objects.filter(
        Q(kind__in=ALERTS) | Q(kind=Change.Kind.STATE, node__state__in=states), pk__in=ids
    ).exclude(node__cluster__is_simulated=True)
    # When a driver fails, all of a node's cards go at once.
    by_node = defaultdict(list)
    for change in changes.select_related("node__cluster", "device").order_by("pk"):
        by_node[change.node].append(change)
    # And when a Prometheus or a network fails, all of a cluster's machines do.
    silent = defaultdict(list)
    for node in by_node:
        if node.silent_since:
            silent[node.cluster].append(node)
    for cluster, nodes in silent.items():
        if len(nodes) > FEW_MACHINES:
            _tell_of_silence(cluster, [by_node.pop(node)[0] for node in nodes])
    for node, of_node in by_node.items():
        _tell_of_node(node, of_node)


def _tell_of_silence(cluster: Cluster, changes: list[Change]) -> None:
    lines = _shortened([f"{change.node}: {change.text}" for change in changes])
    title = f"{len(changes)} machines of {cluster} are silent"
    path = f"{reverse('devices')}?cluster={cluster}&state=unknown"
    admins = User.objects.filter(is_superuser=True)
    post(admins, [Topic.DEVICE], f"device-{changes[0].pk}", title, lines, path)


def _tell_of_node(node: Node, changes: list[Change]) -> None:
    cards = {change.device for change in changes if change.device}
    lines = _shortened([_describe(change) for change in changes])
    title, path = f"Trouble with node {node.cluster}/{node}", node.get_absolute_url()
    held = Allocation.objects.filter(
        Q(ended_at=None) | Q(ended_at__gte=changes[0].at - HELD_LATELY),
        started_at__lte=changes[-1].at,
        device__node=node,
    )
    if all(change.device for change in changes):
        title = f"Trouble with {len(cards)} card{pluralize(len(cards))} on {node.cluster}/{node}"
        held = held.filter(Q(device__in=cards) | Q(device__parent__in=cards))
    own: dict[User, list[str]] = {admin: [] for admin in User.objects.filter(is_superuser=True)}
    for job in Job.objects.filter(pk__in=held.values("job")).select_related("owner"):
        own.setdefault(job.owner, []).append(f"Your job {job.pk} was using it: {job.name}")
    for user, jobs in own.items():
        key = f"device-{changes[0].pk}"
        post([user], [Topic.DEVICE], key, title, lines + _shortened(jobs), path)


def _describe(change: Change) -> str:
    if not (card := change.device):
        return change.text
    return f"{card.label} ({card.model}{', simulated' * card.simulated}): {change}"


def _shortened(lines: list[str]) -> list[str]:
    return lines[:LISTED] + [f"And {len(lines) - LISTED} more."] * (len(lines) > LISTED)
