"""What a job has to fit within on a cluster, in a form that can be stored."""

import time

from pydantic import BaseModel

from .queues import Queue
from .resource_manager import ResourceManager, Scheduler


class Facts(BaseModel, frozen=True):
    version: str
    scheduler: Scheduler
    scheduler_read_at: float
    queues: list[Queue]
    """Empty where the scheduler does not list them."""

    def queue(self, name: str) -> Queue | None:
        return next((queue for queue in self.queues if name in (queue.name, queue.path)), None)


def read_facts(yarn: ResourceManager, earlier: Facts | None = None) -> Facts:
    # Before Hadoop 3.4, where the priority is unknown, each reading uses up an application id.
    is_costly = earlier and earlier.scheduler.max_priority is None
    if earlier and is_costly and 0 <= time.time() - earlier.scheduler_read_at < 600:
        scheduler, read_at = earlier.scheduler, earlier.scheduler_read_at
    else:
        scheduler, read_at = yarn.scheduler(), time.time()
    version, queues = yarn.info().version, yarn.queues()
    return Facts(version=version, scheduler=scheduler, scheduler_read_at=read_at, queues=queues)
