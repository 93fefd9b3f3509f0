"""Submits the trial's jobs, follows them and keeps their verdicts. Only a worker does this.

The first job has one GPU, so that there are others for it to fail to open. No job can ask for a
particular card, so the second has a task for each one that is free.
"""

import hashlib
import re
import shutil
import tempfile
from collections import Counter
from datetime import timedelta
from pathlib import Path
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from devices.errors import Refused, Unreachable
from devices.locks import lock
from devices.models import Cluster, Device, DeviceQuerySet
from jobs.clusters.backends import open_clusters
from jobs.errors import Invalid
from jobs.files.uploads import store_file
from jobs.lifecycle.cancelling import cancel_job
from jobs.messages import SLOW, send
from jobs.models import Allocation, Attempt, Job, Reason, State, Upload
from jobs.models.job import JobQuerySet
from jobs.people.access import OWN_ACCOUNT
from jobs.results.reading import log_of
from jobs.spec import GPU, parse_spec
from jobs.submission.actions import submit_job
from portal.models import Trial, Verdict
from portal.operations.gpu_trial import program

FILE = "gpu_trial.py"
START_WITHIN = timedelta(seconds=90)
RUN_WITHIN = timedelta(seconds=150)  # The program gives the driver a minute, twice.
LONGEST = START_WITHIN + RUN_WITHIN
# A card that a job has only just left is likely to be wanted again.
LEFT_ALONE_FOR = timedelta(seconds=30)
MEMORY_MIB = 2048
LOG_BYTES = 1 << 16
VERDICT = re.compile(r"^\[(ok|warning|failure)\] (GPU|Isolation): (.*)$", re.MULTILINE)
GAVE_WAY = "It gave way to someone's job."


def real_gpus() -> DeviceQuerySet:
    """Those that CUDA or HIP should know. Clusters report NVIDIA's by UUID, with no plugin."""
    known = Q(plugin__in=["nvidia", "amd"]) | Q(uuid__startswith="GPU-")
    return Device.objects.filter(known, resource=GPU, simulated=False, retired=False, sliced=False)


def free_gpus(idle_for: timedelta = timedelta(0)) -> DeviceQuerySet:
    held = Allocation.objects.exclude(device=None)
    # Apart, so that each is answered from the ledger's index.
    still, lately = held.open(), held.filter(ended_at__gt=timezone.now() - idle_for)
    cards = real_gpus().usable().filter(application="", node__cluster__problem="")
    return cards.exclude(pk__in=still.values("device")).exclude(pk__in=lately.values("device"))


def _slots() -> DeviceQuerySet:
    """Only a job shows which card is in one, so a trial that is asked for may take any."""
    return Device.objects.filter(slot__isnull=False, simulated=False, retired=False)


def clusters_to_try() -> list[Cluster]:
    cards = (real_gpus() | _slots()).order_by()
    with_cards = set(cards.values_list("node__cluster", flat=True).distinct())
    return [cluster for cluster in open_clusters() if cluster.pk in with_cards]


def ask_for_trial(cluster: Cluster) -> Trial:
    """One that is under way will do."""
    trial, _ = Trial.objects.get_or_create(cluster=cluster)
    Trial.objects.filter(pk=trial.pk, job=None).update(is_asked=True)
    nudge()
    return trial


def nudge() -> None:
    send("portal.try_gpus", SLOW)


def try_gpus() -> None:
    with lock("gpu-trial", wait=False) as held:
        if not held:
            return
        for trial in Trial.objects.under_way().select_related("cluster", "job"):
            if trial.job:
                _follow(trial, trial.job)
            else:
                _begin(trial)
        for cluster in _with_new_cards():
            trial, _ = Trial.objects.get_or_create(cluster=cluster)
            if not trial.job_id:
                _begin(trial)


def _with_new_cards() -> list[Cluster]:
    new = ~Q(uuid__in=Verdict.objects.values("subject"))
    if not real_gpus().filter(new).exists():
        return []
    busy = _waiting_for_gpus().values("cluster")
    due = free_gpus(LEFT_ALONE_FOR).filter(new).exclude(node__cluster__in=busy)
    return [cluster for cluster in open_clusters() if due.filter(node__cluster=cluster).exists()]


def _waiting_for_gpus() -> JobQuerySet:
    jobs = Job.objects.unfinished().filter(state=State.SCHEDULED, gpus__gt=0)
    return jobs.exclude(pk__in=Attempt.objects.launched().values("job"))


def _begin(trial: Trial) -> None:
    trial.began_at = timezone.now()
    cards = list(free_gpus().filter(node__cluster=trial.cluster))
    trial.cards = [card.uuid for card in cards]
    if trial.is_asked and not cards:
        cards = list(_slots().usable().filter(node__cluster=trial.cluster, application="")[:1])
    if not cards:
        return _end(trial, "No GPU was free.")
    try:
        _submit(trial, cards[:1], is_first=True)
    except Invalid as refusal:
        if trial.is_asked:
            return _end(trial, f"Its job was refused. {refusal}")
        advice = "Start it from the status page, or with `gpuyard doctor`."
        _end(trial, f"It could not run by itself. {advice} {refusal}")


def _follow(trial: Trial, job: Job) -> None:
    cut_short = _why_to_stop(job)
    if not (job.ended_at or cut_short):
        return
    if not job.ended_at:
        cancel_job(job, by=job.owner)
    try:
        _keep_verdicts(trial, job, is_judged=not cut_short)
    except (Unreachable, Refused) as error:
        cut_short = f"The log of job {job.pk} could not be read. {error}"
    cards = list(free_gpus().filter(node__cluster=trial.cluster))
    told = dict(trial.verdicts.filter(job=job).values_list("subject", "text"))
    if cut_short or not trial.is_first_job or all(card.uuid in told for card in cards):
        return _end(trial, cut_short)
    if Verdict.JOB in told or any(text.startswith(program.HANGS) for text in told.values()):
        return _end(trial, "It left the other cards alone, as they might never be freed again.")
    if not job.opportunistic:
        return _end(trial, "This cluster cannot take cards back from a trial, so it gets only one.")
    if any(card.slot is not None for card in cards):
        return _end(trial, "This cluster chooses a job's cards itself, so a trial gets only one.")
    try:
        _submit(trial, cards, is_first=False)
    except Invalid as refusal:
        _end(trial, f"Its second job was refused. {refusal}")


def _why_to_stop(job: Job) -> str:
    if job.state == State.CANCELLED:
        return f"Job {job.pk} was cancelled."
    if job.ended_at:
        return ""
    # Guaranteed jobs take its cards by themselves. Opportunistic ones would have to wait.
    behind = _waiting_for_gpus().filter(cluster=job.cluster_id, pk__gt=job.pk, opportunistic=True)
    if job.events.filter(reason=Reason.PREEMPTED).exists() or behind.exists():
        return GAVE_WAY
    if not job.started_at and timezone.now() - job.created_at > START_WITHIN:
        return f"Job {job.pk} had not started after {START_WITHIN.seconds} s. {job.waiting}"
    if job.started_at and timezone.now() - job.started_at > RUN_WITHIN:
        return f"Job {job.pk} had not ended after {RUN_WITHIN.seconds} s."
    return ""


def _keep_verdicts(trial: Trial, job: Job, *, is_judged: bool) -> None:
    """`is_judged` if the job ran its course, so that a task's silence is a failure."""
    attempt = job.attempts.earliest("number")
    found: list[tuple[str, str, str]] = []
    for task in attempt.tasks.exclude(started_at=None):
        log = b"".join(log_of(job, task.index, attempt.number).read(0, LOG_BYTES))
        for level, about, text in VERDICT.findall(log.decode(errors="replace").replace("\0", "")):
            if about == program.CARD:
                found += [(subject, level, text) for subject in task.devices or [Verdict.JOB]]
            elif level == "ok" and _is_only_card(task.devices):
                found.append((Verdict.ISOLATION, level, "Its node has no other GPU to keep apart."))
            else:
                found.append((Verdict.ISOLATION, level, text))
    if is_judged and job.state == State.FAILED and "failure" not in {each[1] for each in found}:
        text = f"Job {job.pk} failed before it had tried the GPUs. {job.message}"
        found.append((Verdict.JOB, "failure", text))
    for subject, level, text in found:
        _keep(trial, subject, level, text, job)


def _is_only_card(uuids: list[str]) -> bool:
    on_node = Device.objects.filter(node__devices__uuid__in=uuids)
    return on_node.filter(pk__in=real_gpus()).count() == 1


def _keep(trial: Trial, subject: str, level: str, text: str, job: Job | None = None) -> None:
    values = {"level": level, "text": text, "job": job, "at": timezone.now()}
    trial.verdicts.update_or_create(subject=subject, defaults=values)


@transaction.atomic
def _end(trial: Trial, why_short: str = "") -> None:
    says_more = Q(level="failure") | Q(job=trial.job, job__isnull=False)
    if why_short and not trial.verdicts.filter(says_more, subject=Verdict.JOB).exists():
        _keep(trial, Verdict.JOB, "warning", why_short.strip())
    # Each card sets off one trial. It keeps that turn only if someone's work came first.
    if why_short != GAVE_WAY:
        for uuid in set(trial.cards) - set(trial.verdicts.values_list("subject", flat=True)):
            _keep(trial, uuid, Verdict.UNTRIED, "")
    trial.job, trial.is_asked, trial.cards = None, False, []
    trial.save()


def _submit(trial: Trial, cards: list[Device], *, is_first: bool) -> None:
    """As an opportunistic job of gpuyard's own. Raises `Invalid`.

    A cluster may refuse that kind of job, or want an account. It then gets an admin's guaranteed
    job on one card, but only if someone has asked.
    """
    own, _ = User.objects.get_or_create({"password": "!"}, username=OWN_ACCOUNT)
    owners, executions = [own], ["opportunistic"]
    if trial.is_asked:
        owners += User.objects.filter(is_superuser=True, is_active=True).order_by("pk")
        executions += ["guaranteed"] * is_first
    refusal = None
    for owner in owners:
        for execution in executions:
            files = [f"{_program_of(owner).uri}:."]
            data = _spec(trial.cluster, cards, is_first) | {"execution": execution, "files": files}
            try:
                with transaction.atomic():
                    trial.job = submit_job(owner=owner, spec=parse_spec(data))
                    Job.objects.filter(pk=trial.job.pk).update(team=None)  # No team pays for it.
                    trial.verdicts.filter(subject=Verdict.JOB).delete()
                    trial.is_first_job = is_first
                    return trial.save()
            except Invalid as error:
                refusal = error
    assert refusal
    raise refusal


def _program_of(owner: User) -> Upload:
    digest = hashlib.sha256(Path(program.__file__).read_bytes()).hexdigest()
    if kept := Upload.objects.filter(owner=owner, name=FILE, sha256=digest).first():
        return kept
    with tempfile.TemporaryDirectory(dir=settings.FILE_UPLOAD_TEMP_DIR) as folder:
        return store_file(owner, FILE, shutil.copyfile(program.__file__, Path(folder, FILE)))


def _spec(cluster: Cluster, cards: list[Device], is_first: bool) -> dict[str, Any]:
    gpus = Device.objects.installed().filter(node__cluster=cluster, resource=GPU)
    resources: dict[str, Any] = {"gpus": 1}
    # Little, so that it fits beside other jobs. On a small machine the default share is less.
    node = cards[0].node
    on_node = gpus.filter(node=node).count()
    if node.cpus >= on_node:
        resources["cpus"] = 1
    if node.memory_mib >= on_node * MEMORY_MIB:
        resources["memory"] = f"{MEMORY_MIB}M"
    # Only a model's name keeps a task off simulated cards, and off other vendors'.
    vendors = set(gpus.values_list("plugin", flat=True))
    by_model = len(vendors) > 1 or gpus.exclude(pk__in=real_gpus()).exists()
    counts = Counter(card.model if by_model and card.slot is None else None for card in cards)
    return {
        "name": "GPU trial: one card" if is_first else "GPU trial: each free card",
        "cluster": cluster.name,
        "command": f"python {FILE}{' --isolation' * is_first}",
        "roles": {
            f"worker{number or ''}": {
                "workers": count,
                "resources": resources | ({"gpu_model": model} if model else {}),
            }
            for number, (model, count) in enumerate(counts.items())
        },
        "time_limit": f"{LONGEST.seconds}s",  # In case the portal is stopped.
        "grace_period": "0s",
    }
