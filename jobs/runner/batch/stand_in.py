"""`srun` where there is no Slurm: the tasks of one node, with the variables that it gives them."""

from __future__ import annotations

import argparse
import fcntl
import os
import signal
import subprocess
import sys
import time
from typing import NoReturn

VISIBLE = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
# These change nothing that a task computes.
SWITCHES = ("-l --label", "-u --unbuffered", "-v --verbose", "-Q --quiet", "--overlap", "--exact")
SETTINGS = ("--cpu-bind --cpu_bind", "--mem-bind", "--hint", "-J --job-name", "--jobid", "--mem")


class Options(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Ends the script too, which would go on and might well succeed without its tasks."""
        advice = "Change that line, or choose a Slurm cluster."
        print(f"gpuyard: this srun needs Slurm ({message}). {advice}", file=sys.stderr, flush=True)
        os.kill(int(os.environ["GPUYARD_SCRIPT_PID"]), signal.SIGKILL)
        sys.exit(2)


def read_options(words: list[str]) -> argparse.Namespace:
    parser, given = Options(add_help=False), os.environ.get
    for names in (*SWITCHES, "--exclusive"):
        parser.add_argument(*names.split(), action="store_true")
    for names in (*SETTINGS, "-W --wait", "-w --nodelist", "-m --distribution", "--mem-per-cpu"):
        parser.add_argument(*names.split())
    parser.add_argument("-N", "--nodes", choices=["1"])
    parser.add_argument("--mpi", choices=["none"])
    parser.add_argument("--export", choices=["ALL"])
    parser.add_argument("-n", "--ntasks", type=int)
    parser.add_argument("--ntasks-per-node", "--tasks-per-node", type=int)
    parser.add_argument("-c", "--cpus-per-task", default=given("SLURM_CPUS_PER_TASK"))
    parser.add_argument("-G", "--gpus", "--gpus-per-node", "--gres")
    parser.add_argument("--gpus-per-task", type=int, default=given("SLURM_GPUS_PER_TASK"))
    parser.add_argument("--gpu-bind", choices=["none"], default=given("SLURM_GPU_BIND"))
    parser.add_argument("--kill-on-bad-exit", choices=["0", "1"], default="0")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    # Its value is optional, so a word that follows it is the command.
    kills = ("-K", "-K1", "--kill-on-bad-exit")
    options = parser.parse_args(_spelled_out(words, kills))
    options.command = options.command[options.command[:1] == ["--"] :]
    options.tasks = options.ntasks or options.ntasks_per_node or int(given("SLURM_NTASKS", 1))
    gpus = int(given("SLURM_GPUS_ON_NODE", 0))
    count = (options.gpus or "0").rpartition(":")[2]
    options.own_gpus = (options.gpus_per_task or 0) * options.tasks
    options.own_gpus = options.own_gpus or (int(count) if count.isdecimal() else 1)
    if options.own_gpus > gpus:
        parser.error("it asks for more GPUs than the job has")
    if not options.command:
        parser.error("it has no command")
    return options


def _spelled_out(words: list[str], kills: tuple[str, ...]) -> list[str]:
    """Only up to the command, which is the first word that follows no option."""
    for index, word in enumerate(words):
        before = words[index - 1] if index else "="
        if word in kills:
            return [*words[:index], "--kill-on-bad-exit=1", *words[index + 1 :]]
        if not word.startswith("-") and ("=" in before or not before.startswith("-")):
            break
    return words


def take_gpus(count: int) -> list[int]:
    """Wait for some that no other step has asked for, and hold them until this one ends."""
    while True:
        held: dict[int, int] = {}
        for index in range(int(os.environ.get("SLURM_GPUS_ON_NODE", 0))):
            if len(held) < count:
                held[index] = os.open(f"{os.path.dirname(__file__)}/gpu-{index}", os.O_RDONLY)
                try:
                    fcntl.flock(held[index], fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    os.close(held.pop(index))
        if len(held) == count:
            return list(held)
        for lock in held.values():
            os.close(lock)
        time.sleep(0.2)


def variables_of(rank: int, options: argparse.Namespace, gpus: list[int]) -> dict[str, str]:
    found = {
        **os.environ,
        **dict.fromkeys(["SLURM_PROCID", "SLURM_LOCALID"], str(rank)),
        **{
            f"SLURM_{name}": str(options.tasks)
            for name in ("NTASKS", "NPROCS", "TASKS_PER_NODE", "STEP_NUM_TASKS")
        },
        "SLURM_STEP_NUM_NODES": "1",
        "SLURM_STEP_NODELIST": "localhost",
        "SLURM_LAUNCH_NODE_IPADDR": "127.0.0.1",
    }
    if options.cpus_per_task:
        found["SLURM_CPUS_PER_TASK"] = options.cpus_per_task
    if (each := options.gpus_per_task) and options.gpu_bind != "none":
        gpus = gpus[rank * each : (rank + 1) * each]
    for name in filter(found.get, VISIBLE) if gpus else ():
        found[name] = ",".join(each for n, each in enumerate(found[name].split(",")) if n in gpus)
    return found


def main(words: list[str]) -> int:
    options = read_options(words)
    gpus = take_gpus(options.own_gpus)
    try:
        tasks = [
            subprocess.Popen(options.command, env=variables_of(rank, options, gpus))
            for rank in range(options.tasks)
        ]
    except OSError as error:
        print(f"srun: error: {options.command[0]}: {error.strerror}", file=sys.stderr)
        return 2
    worst = 0
    while tasks:
        time.sleep(0.05)
        for task in [task for task in tasks if task.poll() is not None]:
            tasks.remove(task)
            worst = max(worst, 128 - task.returncode if task.returncode < 0 else task.returncode)
        if worst and options.kill_on_bad_exit == "1":
            for task in tasks:
                task.kill()
            break
    return worst


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
