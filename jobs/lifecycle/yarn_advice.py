"""What a waiting ApplicationMaster should know, and only a view of the whole cluster shows."""

from jobs.engines.yarn.appmaster.advice import Advice
from jobs.engines.yarn.fit import job_misfit
from jobs.engines.yarn.observation import Asking
from jobs.engines.yarn.scene import Scene
from jobs.lifecycle.yarn_estimates import jobs_ahead
from jobs.lifecycle.yarn_fit import needs_of, nodes_for
from jobs.models import Job


def advice_for(job: Job, scene: Scene, asking: Asking) -> Advice:
    return Advice(_is_first_gang(job), _hosts_to_avoid(job, scene, asking))


def _is_first_gang(job: Job) -> bool:
    """Only one may hold on, or two could keep each other waiting for hours."""
    ahead = jobs_ahead(job.cluster, job.priority, job).filter(opportunistic=job.opportunistic)
    gangs = ahead.filter(attempts__ended_at=None, attempts__tasks__index=1)
    is_gang = len(job.parsed_spec.tasks()) > 1
    return is_gang and _can_fit(job) and not any(map(_can_fit, gangs.iterator(chunk_size=5)))


def _can_fit(job: Job) -> bool:
    """One that needs a node that is down would hold the rest for nothing."""
    spec, cluster = job.parsed_spec, job.cluster
    running = [node.total for node in nodes_for(spec, cluster) if node.state == "running"]
    return not job_misfit(needs_of(spec, cluster), running)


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
