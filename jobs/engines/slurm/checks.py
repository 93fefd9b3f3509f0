"""Tries each thing that gpuyard needs of Slurm, and names the cure for what is missing."""

import shlex
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from devices.errors import Denied, Refused, Unreachable
from jobs.engines.backend import Checkup, Finding, Level
from jobs.engines.fit import GPU
from jobs.engines.inventory import Inventory
from jobs.engines.slurm.facts import Facts, Settings, facts_of
from jobs.engines.slurm.gate import Gate, loader, pauses

GROUP = "gpuyard-users"


def check_cluster(cluster: str, gate: Gate, own: str, checkup: Checkup) -> Iterator[Finding]:
    """`own` is the portal's account there."""
    yield (login := _login(gate))
    if login.level == "failure":
        return
    if checkup.problem or not checkup.seen:
        lacks_conf = "configuration" in checkup.problem or "slurm.conf" in checkup.problem
        cure = "Give its slurm.conf with --slurm-conf." if lacks_conf else "Try `sinfo` there."
        has_failed = " failed: " in checkup.problem
        yield Finding("failure", "Slurm", checkup.problem + f" {cure}" * has_failed)
        return
    facts = facts_of(checkup.seen)
    yield from _watching(gate, own, checkup.seen, facts.settings)
    config = gate.config
    if not config.run_as:
        how = "To run jobs too, add --run-as sudo or --run-as key."
        yield Finding("ok", "Jobs", f"The cluster is only watched. {how}")
        return
    for flag in ("default_queue", "opportunistic_partition"):
        if (name := getattr(config, flag)) and facts.partitions and not facts.partition(name):
            known = ", ".join(each.name for each in facts.partitions)
            yield Finding("failure", "Partitions", f"There is no {name}. Choose from: {known}.")
    yield from _preemption(gate, facts)
    yield from weak_settings(facts.settings)
    yield from _accounts(cluster, gate, own, checkup.accounts)


def _login(gate: Gate) -> Finding:
    address = gate.config.address
    pauses.end(gate)
    try:
        gate.call("account", name="")
    except (Unreachable, Refused) as error:
        problem, _, line = str(error).partition("\n")
        return Finding("failure", "Login node", problem, to_copy=line)
    if not address:
        return Finding("ok", "Login node", "It is this machine.")
    key = gate.client.fingerprint(address)
    return Finding("ok", "Login node", f"{address} lets the portal in. Its host key is {key}.")


def _watching(gate: Gate, own: str, seen: Inventory, settings: Settings) -> Iterator[Finding]:
    gpus = sum(node.total.get(GPU, 0) for node in seen.nodes)
    size = f"{len(seen.nodes):,} nodes with {gpus:,} GPUs"
    yield Finding("ok", "Slurm", f"Version {settings.version} lists {size}.")
    if not gpus and not settings.hides("nodes"):
        cure = "Set GresTypes=gpu and each node's Gres in slurm.conf, and list them in gres.conf."
        yield Finding("warning", "GPUs", f"Slurm knows of none. {cure}")
    if hidden := [what for what in ("jobs", "nodes", "partitions") if settings.hides(what)]:
        yield Finding(
            "warning",
            "PrivateData",
            f"It hides {' and '.join(hidden)} from {own}, so the picture is partial. An operator "
            "sees all, but can also cancel others' jobs. To make it one:",
            to_copy=f"sacctmgr modify user {shlex.quote(own)} set AdminLevel=Operator",
        )
    yield _accounting(gate, settings)


def _accounting(gate: Gate, settings: Settings) -> Finding:
    estimate = "usage is estimated from what is seen running"
    if not settings.has_accounting:
        return Finding("warning", "History", f"There is no slurmdbd, so {estimate}.")
    if not settings.accounts_gpus:
        cure = "Add gres/gpu to AccountingStorageTRES in slurm.conf."
        return Finding("warning", "History", f"slurmdbd records no GPUs, so {estimate}. {cure}")
    try:
        _ = gate.run(["sacct", "-Xn", "--starttime=now-1", "--format=JobID"])[0].text
    except Unreachable as error:
        cure = "Start slurmdbd, and let the login node reach its port."
        return Finding("failure", "History", f"{error} {cure}")
    return Finding("ok", "History", "sacct answers.")


def weak_settings(settings: Settings) -> Iterator[Finding]:
    if not settings.confines_devices:
        cure = "Set ConstrainDevices=yes in cgroup.conf, and add task/cgroup to TaskPlugin."
        yield Finding("warning", "Confinement", f"A job can open other jobs' GPUs. {cure}")
    if settings.signals_all:
        problem = "Slurm's TERM also ends a job's data loaders, which may break its last save."
        cure = "Set ProctrackType=proctrack/cgroup in slurm.conf."
        yield Finding("warning", "Grace period", f"{problem} {cure}")
    if settings.select_plugin == "linear":
        problem = "With select/linear, `srun` may be given no GPUs, and jobs that need them fail."
        cure = "Set SelectType=select/cons_tres. OverSubscribe=EXCLUSIVE keeps nodes whole."
        yield Finding("warning", "GPU jobs", f"{problem} {cure}")


def _preemption(gate: Gate, facts: Facts) -> Iterator[Finding]:
    config = gate.config
    name = config.opportunistic_partition
    spare = facts.partition(name) if name and not config.opportunistic_qos else None
    if spare and not spare.is_preempted:
        cure = "Give it a PreemptMode, and a lower PriorityTier than the others."
        yield Finding("warning", "Opportunistic jobs", f"Slurm never preempts {spare.name}. {cure}")


def _accounts(cluster: str, gate: Gate, own: str, people: Sequence[str]) -> Iterator[Finding]:
    if gate.config.run_as == "self":
        reach = "each other's files and secrets"
        reach += "" if gate.config.address else ", and the portal's own"
        yield Finding("warning", "Accounts", f"All jobs run as {own}, and can read {reach}.")
        people = [own]
    elif not people:
        cure = f"Map someone, and check again: gpuyard cluster user {cluster} PERSON ACCOUNT"
        cure = "Add a person, and check again." if gate.config.own_names else cure
        yield Finding("warning", "Accounts", f"Nobody can run jobs there yet. {cure}")
        yield _how_to_let_in(gate, own, "ok")
    with ThreadPoolExecutor() as threads:
        errors = list(threads.map(lambda name: _try_acting(gate.acting_as(name)), people))
    # Each person sets up their own key, so only a rule that fails for all is the site's fault.
    level: Level = "failure" if all(errors) and gate.config.run_as != "key" else "warning"
    for name, error in zip(people, errors, strict=True):
        problem = str(error).partition(" Ask an admin")[0].partition(" Add this line")[0]
        if error:
            yield Finding(level, f"Account {name}", problem)
        else:
            yield Finding("ok", f"Account {name}", "The portal can act as it.")
    if gate.config.run_as != "self" and any(isinstance(error, Denied) for error in errors):
        yield _how_to_let_in(gate, own, "warning")


def _try_acting(gate: Gate) -> Exception | None:
    pauses.end(gate)
    try:
        gate.call("check")
    except (Unreachable, Refused) as error:
        return error
    return None


def _how_to_let_in(gate: Gate, own: str, level: Level) -> Finding:
    config = gate.config
    if config.run_as == "key":
        how = "Each person adds this line to ~/.ssh/authorized_keys on the login node:"
        return Finding(level, "Keys", how, to_copy=gate.authorized_key)
    path = shlex.quote(config.gate)
    rule = f'{own} ALL=(%{GROUP}) NOPASSWD: {config.gate} ""'
    commands = (
        f"install -D -m 755 /dev/stdin {path} <<'END'\n{loader.script(config.python)}END\n"
        f"install -m 440 /dev/stdin /etc/sudoers.d/gpuyard <<'END'\n"
        f"Defaults!{config.gate} !requiretty\n{rule}\nEND\ngroupadd -f {GROUP}"
    )
    how = f"Run this as root on the login node, and add people's accounts to the group {GROUP}:"
    return Finding(level, "The sudo rule", how, to_copy=commands)
