"""One look at a whole cluster, in two requests at most, however large it is.

Each poll runs three of Slurm's commands. A fourth runs when a job has started on a node with
GPUs, and every few minutes the settings are read again.
"""

import posixpath
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from devices.errors import Unreachable
from jobs.engines.fit import GPU
from jobs.engines.inventory import Inventory
from jobs.engines.slurm import text
from jobs.engines.slurm.facts import Facts, NodeKind, facts_of
from jobs.engines.slurm.gate import Gate, Output
from jobs.engines.slurm.polling import jobs, queue, settings
from jobs.engines.slurm.polling.jobs import Job, Placement, Run
from jobs.engines.slurm.polling.nodes import Node, read_nodes

SETTINGS_SECONDS = 180
# The controller schedules nothing while it lists its jobs. So it rests 5 s for each so many.
JOBS_A_REST, MOST_RESTS = 4000, 4
NODES = ("scontrol", "-a", "-d", "-o", "show", "node")
PARTITIONS = ("scontrol", "-a", "-o", "show", "partition")
CONFIG, WHO = ("scontrol", "show", "config"), ("id", "-un")
HIDDEN = {"jobs": "other people's jobs", "nodes": "its nodes", "partitions": "its partitions"}

# `scontrol show job` is the controller's longest answer by far, so what it told is kept.
_placements: dict[tuple[str, str], dict[Run, Placement]] = {}


def poll(gate: Gate, earlier: Inventory | None) -> Inventory:
    try:
        return _poll(gate, facts_of(earlier), time.time())
    except (ValueError, KeyError) as error:
        raise Unreachable(f"Slurm's answer cannot be read: {str(error)[:200]}") from None


def _poll(gate: Gate, facts: Facts, now: float) -> Inventory:
    separator, mark = text.separator(), text.separator()
    is_due = not 0 <= now - facts.settings.read_at < SETTINGS_SECONDS
    first = gate.run(NODES, PARTITIONS, jobs.squeue(separator), *([CONFIG, WHO] * is_due))
    nodes = list(read_nodes(_unless_private(first[0])))
    listed = jobs.read_jobs(first[2].text, separator)
    cluster = gate.config.login, gate.config.slurm_conf
    placed, is_complete = _placed_before(_placements.get(cluster, {}), listed, nodes)

    more = {} if is_complete else {"jobs": jobs.scontrol(mark)}
    if is_due:
        config, account = first[3].text, first[4].text.strip()
        conf = gate.config.slurm_conf or settings.read_settings(config, account, "", now).conf
        more["gres"] = ["cat", "--", posixpath.join(posixpath.dirname(conf), "gres.conf")]
        more["users"] = ["scontrol", "show", "assoc_mgr", "flags=users", f"users={account}"]
    second = dict(zip(more, gate.run(*more.values()) if more else [], strict=True))

    if not is_complete:
        shown = replace(second["jobs"], program="scontrol").text
        placed = jobs.read_placements(shown, mark, listed) | placed
    _placements[cluster] = placed
    news: dict[str, object] = {"partitions": settings.read_partitions(_unless_private(first[1]))}
    if is_due:
        news["settings"] = settings.read_settings(config, account, _if_any(second["users"]), now)
        news["device_files"] = []
        with suppress(ValueError):  # The login node's copy may be one that Slurm never reads.
            news["device_files"] = settings.read_device_files(_if_any(second["gres"]))
        news["detects_cards"] = settings.detects_cards(_if_any(second["gres"]))
    facts = facts.model_copy(update=news)
    hidden = {"jobs": facts.settings.hides("jobs")}
    hidden |= {"nodes": bool(first[0].exit_code), "partitions": bool(first[1].exit_code)}
    partial = _partial([HIDDEN[what] for what, is_hidden in hidden.items() if is_hidden])
    return _inventory(facts, nodes, listed, placed, now).model_copy(update={"partial": partial})


def _unless_private(output: Output) -> str:
    return "" if "Access/permission denied" in output.errors else output.text


def _if_any(output: Output) -> str:
    return "" if output.exit_code else output.text


def _partial(hidden: Sequence[str]) -> str:
    if not hidden:
        return ""
    what = " and ".join(filter(None, [", ".join(hidden[:-1]), hidden[-1]]))
    return (
        f"Slurm hides {what} from the portal's account (PrivateData). "
        "An account that is an operator in Slurm sees everything."
    )


def _placed_before(
    known: Mapping[Run, Placement], listed: Sequence[Job], nodes: Sequence[Node]
) -> tuple[dict[Run, Placement], bool]:
    """And whether that is all of the jobs that may hold cards."""
    with_gpus = {node.name for node in nodes if node.types}
    placed, is_complete = {}, True
    for job in listed:
        if not job.is_holding:
            continue
        if (cards := known.get(job.run)) is not None:
            placed[job.run] = cards
        elif with_gpus.isdisjoint(text.hosts(job.hosts)):
            placed[job.run] = []
        else:
            is_complete = False
    return placed, is_complete


def _inventory(
    facts: Facts,
    nodes: Sequence[Node],
    listed: Sequence[Job],
    placed: Mapping[Run, Placement],
    now: float,
) -> Inventory:
    held, gpus = defaultdict(list), Counter[str]()
    for job in listed:
        for host, gres in placed.get(job.run, ()):
            held[host].append((job.work_id, gres))
            gpus[job.id] += sum(each.count for each in gres if each.name == GPU)
    files = defaultdict[str, list[tuple[str, int]]](list)
    # A job that can open every card takes its slot's number for CUDA's, whatever the slot's file.
    for hosts, cards in facts.device_files if facts.settings.confines_devices else ():
        for host in text.hosts(hosts):
            # Where several ranges name a host, the order of its lines has not been kept.
            files[host] = [] if host in files else cards
    reports, kinds, slot_types = [], Counter[NodeKind](), {}
    for node in nodes:
        kind, types = node.kind, node.slot_types(facts.slot_types.get(node.name, ()))
        kinds[kind] += 1
        if types != node.types:
            slot_types[node.name] = types
        reports.append(node.report(kind, node.slots(types, held[node.name], files[node.name])))
    counted = [kind.model_copy(update={"count": count}) for kind, count in kinds.items()]
    facts = facts.model_copy(update={"kinds": counted, "slot_types": slot_types})
    running, waiting = queue.running_work(listed, gpus), queue.waiting_work(listed, facts, now)
    return Inventory.model_construct(
        nodes=reports,
        queues=queue.queues(facts, running, waiting),
        running=running,
        waiting=waiting,
        slots_follow_bus=facts.detects_cards or facts.settings.opens_all_devices,
        rest_seconds=5 * min(len(listed) // JOBS_A_REST, MOST_RESTS),
        notes=facts.model_dump(mode="json"),
    )
