"""Prints a made-up cluster as Slurm 22.05 printed the sandbox, in place of a gate.

It is for what the sandbox cannot be: large, damaged, or full of rare hardware.
"""

import time
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import SimpleNamespace
from unittest.mock import patch

from jobs.engines.slurm import polling, text
from jobs.engines.slurm.backend import SlurmBackend
from jobs.engines.slurm.config import SlurmConfig
from jobs.engines.slurm.gate import Gate, Output
from jobs.engines.slurm.polling.jobs import Job

NOW = int(time.time())
MARK = "~5f3a90c1~"
CONFIG = {
    "AccountingStorageTRES": "cpu,mem,energy,node,billing,gres/gpu",
    "AccountingStorageType": "accounting_storage/slurmdbd",
    "ConstrainDevices": "yes",
    "KillWait": "30 sec",
    "PrivateData": "none",
    "SelectType": "select/cons_tres",
    "SelectTypeParameters": "CR_CORE_MEMORY",
    "SLURM_CONF": "/etc/slurm/slurm.conf",
    "SLURM_VERSION": "22.05.8",
    "TaskPlugin": "task/cgroup",
}
NODE = (
    "Arch=x86_64 CoresPerSocket=32 CPUAlloc=0 CPUEfctv=64 CPUTot=64 CPULoad=5.16 "
    "AvailableFeatures=(null) ActiveFeatures=(null) Gres=gpu:a100:8(S:0-1) GresDrain=N/A "
    "GresUsed=gpu:a100:0(IDX:N/A) NodeAddr=127.0.0.1 Port=7001 Version=22.05.8 OS=Linux "
    "RealMemory=512000 AllocMem=0 FreeMem=17242 Sockets=2 Boards=1 State=IDLE ThreadsPerCore=1 "
    "TmpDisk=0 Weight=1 Owner=N/A MCS_label=N/A Partitions=main BootTime=1798682732 "
    "SlurmdStartTime=1798708800 LastBusyTime=1798708800 CfgTRES=cpu=64,mem=500G AllocTRES= "
    "CapWatts=n/a CurrentWatts=0 AveWatts=0 ExtSensorsJoules=n/s ExtSensorsWatts=0"
)
PARTITION = (
    "AllowGroups=ALL Default=NO DefaultTime=NONE Hidden=NO MaxNodes=UNLIMITED MaxTime=UNLIMITED "
    "MaxCPUsPerNode=UNLIMITED Nodes=(null) PriorityTier=1 PreemptMode=OFF State=UP "
    "JobDefaults=(null) DefMemPerNode=UNLIMITED MaxMemPerNode=UNLIMITED"
)
RECORD = """\
JobId={0.id} JobName={0.name}
   UserId={0.user}(50002) GroupId={0.user}(50002) MCS_label=N/A
   Priority={0.priority} Nice=0 Account={0.account} QOS=normal
   JobState={0.state} Reason={0.reason} Dependency=(null)
   Requeue=1 Restarts=0 BatchFlag=1 Reboot=0 ExitCode=0:0
   DerivedExitCode=0:0
   RunTime=00:00:10 TimeLimit={0.time_limit} TimeMin=N/A
   SubmitTime={mark}{0.submit} EligibleTime={mark}{0.submit}
   AccrueTime={mark}{0.submit}
   StartTime={mark}{0.start} EndTime={mark}{0.start} Deadline=N/A
   SuspendTime=None SecsPreSuspend=0 LastSchedEval={mark}{0.submit} Scheduler=Main
   Partition={0.partition} AllocNode:Sid=localhost:0
   ReqNodeList=(null) ExcNodeList=(null)
   NodeList={0.hosts}
   BatchHost={0.hosts}
   NumNodes={0.nodes} NumCPUs=4 NumTasks={0.tasks} CPUs/Task=1 ReqB:S:C:T=0:0:*:*
   TRES={0.tres}
   Socks/Node=* NtasksPerN:B:S:C=2:0:*:* CoreSpec=*{detail}
   MinCPUsNode=2 MinMemoryCPU=100M MinTmpDiskNode=0
   Features=(null) DelayBoot=00:00:00
   OverSubscribe=OK Contiguous=0 Licenses=(null) Network=(null)
   Command=/srv/home/{0.user}/train.sh
   WorkDir=/srv/home/{0.user}
   StdErr=/srv/home/{0.user}/slurm-{0.id}.out
   StdIn=/dev/null
   StdOut=/srv/home/{0.user}/slurm-{0.id}.out
   Power=
   TresPerNode={0.per_node}

"""
WAITING = Job(
    *("1", "1", "N/A", "alice", "vision", "main", "PENDING", "Priority", "N/A", str(NOW - 600)),
    *("2:00:00", "100", "cpu=4,mem=16G,node=1,gres/gpu=1", "N/A", "N/A", "N/A", "1", "1", "", "x"),
)


def line(first, usual, **given):
    pairs = dict(word.split("=", 1) for word in usual.split()) | given
    return " ".join([first, *(f"{key}={value}" for key, value in pairs.items())]) + "\n"


@dataclass
class Replay:
    config: dict = field(default_factory=dict)
    gres_conf: str = ""
    nodes: dict = field(default_factory=dict)
    partitions: dict = field(default_factory=dict)
    jobs: dict = field(default_factory=dict)
    cards: dict = field(default_factory=dict)
    calls: Counter = field(default_factory=Counter)
    printed: dict = field(default_factory=dict)  # In place of what a command would print.
    denied: tuple = ()

    def node(self, name, **given):
        self.nodes[name] = line(f"NodeName={name}", NODE, **given)

    def partition(self, name, hosts, **given):
        self.partitions[name] = line(f"PartitionName={name}", PARTITION, Nodes=hosts, **given)

    def job(self, number, cards="", **given):
        """With `hosts`, it runs."""
        running = {"state": "RUNNING", "reason": "None", "start": str(NOW - 60)}
        given = (running if "hosts" in given else {}) | given
        self.jobs[number] = WAITING._replace(**{"id": str(number), "label": str(number)} | given)
        self.cards[number] = cards

    def text_of(self, command):
        if command == "squeue":
            return "".join(MARK.join(job) + f"{MARK}\n" for job in self.jobs.values())
        if command == "job":
            return "".join(self._record(number) for number in self.jobs)
        return {
            "node": "".join(self.nodes.values()),
            "partition": "".join(self.partitions.values()),
            "config": "".join(f"{k:23} = {v}\n" for k, v in (CONFIG | self.config).items()),
            "cat": self.gres_conf,
            "id": "gpuyard\n",
            "assoc_mgr": "UserName=gpuyard(50001) DefAccount=lab DefWckey= AdminLevel=None\n",
        }[command]

    def _record(self, number):
        job, cards = self.jobs[number], self.cards[number]
        detail = f"\n   JOB_GRES=gpu:1\n     Nodes={job.hosts} CPU_IDs=0-3 Mem=200 GRES={cards}"
        return RECORD.format(job, mark=MARK, detail=detail if cards else "")

    def run(self, *commands):
        outputs = []
        for argv in commands:
            command = argv[argv.index("show") + 1] if "show" in argv else argv[0]
            self.calls[command] += 1
            printed = self.printed.get(command) or self.text_of(command)
            output = Output(argv[0], 0, printed.encode(errors="replace"), "")
            refusal = Output(argv[0], 1, b"", "slurm_load_node error: Access/permission denied")
            outputs.append(refusal if command in self.denied else output)
        return outputs

    @contextmanager
    def answering(self):
        """Meanwhile it is behind every gate."""
        polling._placements.clear()
        with patch.object(Gate, "run", self.run), patch.object(text, "separator", lambda: MARK):
            yield

    def backend(self, **settings):
        """One that has polled it. `site.last_poll` is what it saw."""
        site = SimpleNamespace(ssh=None, last_poll=None)
        backend = SlurmBackend("lab", SlurmConfig(login="local", **settings), site)
        with self.answering():
            site.last_poll = backend.poll(None)
        return backend


def large(nodes, jobs):
    """Every GPU has a job of its own, and the other jobs wait. They are of 400 people."""
    replay, width = Replay(), len(str(nodes))
    hosts = f"gpu[{1:0{width}}-{nodes}]"
    replay.partition("main", hosts, Default="YES")
    replay.gres_conf = f"NodeName={hosts} Name=gpu Type=a100 File=/dev/nvidia[0-7]\n"
    for n in range(nodes):
        replay.node(f"gpu{n + 1:0{width}}", State="ALLOCATED", GresUsed="gpu:a100:8(IDX:0-7)")
    for n in range(jobs):
        whose = {"user": f"user{n % 400}", "account": f"team{n % 40}", "name": f"run-{n * 7919:x}"}
        if n < nodes * 8:
            whose |= {"hosts": f"gpu{n // 8 + 1:0{width}}", "cards": f"gpu:a100:1(IDX:{n % 8})"}
        elif n % 50 == 0:
            whose |= {"label": f"{n + 1}_[0-999%10]"}
        replay.job(n + 1, priority=str(n * 7919 % 10007), submit=str(NOW - jobs + n), **whose)
    return replay
