"""Tells a waiting ApplicationMaster what only a view of the whole cluster shows."""

from jobs.engines.yarn.appmaster.advice import Advice
from jobs.engines.yarn.observation import Asking
from jobs.engines.yarn.scene import Scene
from jobs.lifecycle.engines import yarn_engine
from jobs.lifecycle.yarn_estimates import jobs_ahead
from jobs.lifecycle.yarn_fit import needs_of
from jobs.models import Attempt, Job


def advise(job: Job, attempt: Attempt, scene: Scene, asking: Asking) -> None:
    advice = Advice(_is_first_gang(job), _hosts_to_avoid(job, scene, asking))
    if advice != asking.advice:
        yarn_engine(job.cluster, job.hadoop_user).advise(attempt.folder, advice)


def _is_first_gang(job: Job) -> bool:
    """Only one may hold on, or two could keep each other waiting for hours."""
    ahead = jobs_ahead(job.cluster, job.priority, job).filter(opportunistic=job.opportunistic)
    is_gang = len(job.parsed_spec.tasks()) > 1
    return is_gang and not ahead.filter(attempts__tasks__index=1).exists()


def _hosts_to_avoid(job: Job, scene: Scene, asking: Asking) -> tuple[str, ...]:
    if scene.opportunistic:  # YARN picks their nodes at random, however busy.
        stuck = list(asking.queued)
    elif scene.facts.reservations and not (scene.blockers or scene.activities.limit):
        stuck = asking.requested
    else:
        return ()
    needs = needs_of(job.parsed_spec, job.cluster)
    roomy = {host for task in stuck for host in scene.room.hosts_for(needs[task])}
    roomy -= set(asking.queued.values())
    return tuple(host.name for host in scene.all_hosts if roomy and host.name not in roomy)
