"""Polls each connected cluster, and reads the devices of many of its nodes at once.

A round has threads of its own, so that nodes that hang keep no worker waiting. They die with the
process, and their nodes then come due again.
"""

import logging
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Event, Thread
from typing import Any

from django.db import DataError, IntegrityError, connection

from devices.locks import lock
from devices.models import Cluster, Node
from jobs.clusters.asking import keep_asking
from jobs.clusters.backends import backend_for, last_poll
from jobs.clusters.polling import note_asking, poll_cluster, read_node, record_readings
from jobs.engines.backend import Backend
from jobs.engines.inventory import NodeReading

AT_ONCE = 256  # Each is a socket, and a process may have as few as 1,024 files open.
# A node is reported after this long. Its answer still counts later: nvidia-smi may take 10 s.
PATIENCE_SECONDS = 5.0
# Answers are stored together: this many, or those of this long.
BATCH, BATCH_SECONDS = 50, 0.25

log = logging.getLogger(__name__)
_being_asked: set[int] = set()


def poll(cluster_id: int) -> None:
    """A lock for each cluster means that a silent one ties up a single thread."""
    with lock(f"poll-cluster-{cluster_id}", wait=False) as held:
        if held and (cluster := Cluster.objects.in_service().filter(pk=cluster_id).first()):
            seen = last_poll(cluster)
            due = [] if seen and seen.is_resting(cluster.polled_at) else poll_cluster(cluster)
            keep_asking(cluster)
            begin(cluster, due)


def begin(cluster: Cluster, due: Sequence[Node]) -> "Round | None":
    """Return at once. A node that has yet to answer an earlier round is left out."""
    if not (nodes := [node for node in due if node.pk not in _being_asked]):
        return None
    note_asking(cluster, [node.pk for node in nodes])
    (started := Round(cluster, nodes)).start()
    return started


class Round(Thread):
    """Stores what its asking threads bring, and is the only one of them to use the database."""

    def __init__(self, cluster: Cluster, nodes: Sequence[Node]) -> None:
        super().__init__(daemon=True)
        self.cluster, self._backend = cluster, backend_for(cluster)
        self.reported = Event()
        """Set once each node's readings, or the reason for having none, are stored."""
        self._nodes = {node.pk: node for node in nodes}
        # Those that failed last time go last, so that they keep no other waiting for a thread.
        self._unasked = deque(sorted(nodes, key=lambda node: bool(node.devices_problem)))
        self._deadlines: dict[int, float] = {}
        self._answers = SimpleQueue[tuple[int, NodeReading]]()

    def run(self) -> None:
        _being_asked.update(self._nodes)
        try:
            for _ in range(min(AT_ONCE, len(self._nodes))):
                Thread(target=self._ask, daemon=True).start()
            self._collect()
        except Exception:
            log.exception("The readings of cluster %s could not be stored.", self.cluster)
            with suppress(IndexError):  # There may be no thread left to ask them.
                while node := self._unasked.pop():
                    _being_asked.discard(node.pk)
        finally:
            connection.close()
            self.reported.set()

    def _ask(self) -> None:
        with suppress(IndexError):
            while node := self._unasked.popleft():
                self._deadlines[node.pk] = time.monotonic() + PATIENCE_SECONDS
                reading = _read(self._backend, node)
                self._deadlines.pop(node.pk, None)
                self._answers.put((node.pk, reading))
                _being_asked.discard(node.pk)

    def _collect(self) -> None:
        unanswered, unreported = set(self._nodes), set(self._nodes)
        while unanswered:
            answers = self._gather(min(BATCH, len(unanswered)))
            unanswered -= answers.keys()
            overdue = {
                pk: _silence(self._nodes[pk])
                for pk, deadline in self._deadlines.copy().items()
                if pk in unreported and deadline < time.monotonic()
            }
            if readings := overdue | answers:
                self._store(readings)
                unreported -= readings.keys()
            if not unreported:
                self.reported.set()

    def _gather(self, most: int) -> dict[int, NodeReading]:
        answers: dict[int, NodeReading] = {}
        until = time.monotonic() + BATCH_SECONDS
        with suppress(Empty):
            while len(answers) < most:
                pk, reading = self._answers.get(timeout=max(0, until - time.monotonic()))
                answers[pk] = reading
        return answers

    def _store(self, readings: dict[int, NodeReading]) -> None:
        try:
            record_readings(self.cluster, readings)
        except (DataError, IntegrityError) as error:
            # One node's nonsense must not cost the others their readings.
            if len(readings) > 1:
                for pk, reading in readings.items():
                    self._store({pk: reading})
            else:
                log.warning("Node %s: %s", self._nodes[min(readings)], error)
                unfit = NodeReading(problem="It gave values that cannot be stored.")
                record_readings(self.cluster, dict.fromkeys(readings, unfit))


def _read(backend: Backend[Any], node: Node) -> NodeReading:
    try:
        return read_node(backend, node)
    except Exception:
        log.exception("Node %s could not be read.", node)
        return NodeReading(problem="The worker's log says why.")


def _silence(node: Node) -> NodeReading:
    return NodeReading(problem=f"The node at {node.address} did not answer in time.")
