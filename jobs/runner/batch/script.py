"""The variables of a batch script, and the lines that start it."""

from __future__ import annotations

import os
import sys
from typing import Any

from jobs.runner.host import Host

TOOLS = "gpuyard-sbatch"  # In the task's temporary folder, which every confinement shows it.

# `sbatch` passes on the variables of the shell that it was typed in, `module` among them. A login
# comes nearest to that. What the job itself sets still wins.
_LOGIN = """\
gpuyard_path=$PATH gpuyard_work=$PWD gpuyard_own=$(declare -p {names})
[ -r /etc/profile ] && . /etc/profile
PATH=$gpuyard_path:$PATH
for gpuyard_file in ~/.bash_profile ~/.bash_login ~/.profile; do
  [ -r "$gpuyard_file" ] && {{ . "$gpuyard_file"; break; }}
done
eval "$gpuyard_own"; cd "$gpuyard_work"
"""
_ONLY_HOST = """\
#!/bin/sh
case "$1 $2" in "show hostname"*) echo localhost; exit; esac
echo "gpuyard: 'scontrol $*' needs a Slurm cluster." >&2; exit 1
"""


def is_batch(host: Host) -> bool:
    """The other workers only hold their nodes for its `srun`."""
    return bool(host.launch.get("sbatch")) and host.index == 0


def variables(host: Host) -> dict[str, str]:
    """Those that `sbatch` sets only on request are absent here too: Lightning goes by that."""
    asked, task = host.launch["sbatch"], host.launch["tasks"][0]
    nodes, tasks = len(host.launch["tasks"]), asked["ntasks_per_node"]
    cpus, gpus = max(1, int(task["cpus"])), task["device_counts"].get("gpu", 0)
    real = host.launch.get("inherited", {}) if _is_on_slurm(host) else {}
    job, listed = real.get("SLURM_JOB_ID", host.launch["job_id"]), real.get("SLURM_JOB_NODELIST")
    repeated = f"(x{nodes})" * (nodes > 1)
    found: dict[str, Any] = {
        **dict.fromkeys(["JOB_ID", "JOBID"], job),
        **dict.fromkeys(["JOB_NODELIST", "NODELIST"], listed or "localhost"),
        **dict.fromkeys(["JOB_NUM_NODES", "NNODES"], nodes),
        **dict.fromkeys(["NTASKS", "NPROCS"], tasks and tasks * nodes),
        **dict.fromkeys(["PROCID", "LOCALID", "NODEID"], 0),
        "JOB_NAME": asked["name"],
        "ARRAY_JOB_ID": asked["sweep"],
        "NTASKS_PER_NODE": tasks,
        "TASKS_PER_NODE": f"{tasks or cpus // (asked['cpus_per_task'] or cpus)}{repeated}",
        "CPUS_PER_TASK": asked["cpus_per_task"],
        "CPUS_ON_NODE": cpus,
        "JOB_CPUS_PER_NODE": real.get("SLURM_JOB_CPUS_PER_NODE", cpus),
        "MEM_PER_NODE": task["memory_mib"] or None,
        "GPUS_ON_NODE": gpus or None,
        "GPUS_PER_TASK": asked["gpus_per_task"],
        "RESTART_COUNT": host.launch["attempt"] - 1 or None,
    }
    return {
        **{f"SLURM_{name}": str(value) for name, value in found.items() if value is not None},
        "SLURMD_NODENAME": real.get("SLURMD_NODENAME", "localhost"),
        "OMP_NUM_THREADS": str(max(1, cpus // max(gpus, tasks or 1))),
        # The task's own is a link that only this node has.
        **({"TMPDIR": real.get("TMPDIR", "/tmp")} if real and nodes > 1 else {}),
    }


def opening(host: Host, temporary: str, seen_as: str) -> str:
    """Write the script and its tools in a temporary folder. Return the lines that run it."""
    import shlex

    asked, command = host.launch["sbatch"], host.launch["tasks"][0]["command"]
    is_on_slurm = _is_on_slurm(host)
    tools = f"{temporary if is_on_slurm else seen_as}/{TOOLS}"
    srun = [os.path.realpath(sys.executable), "-I", "-S", f"{tools}/srun.py"]
    srun += [host.launch["srun"], host.launch["signalled"]] if is_on_slurm else []
    files = {
        "script": f"{command}\n",
        "srun.py": _source_of("relay.py" if is_on_slurm else "stand_in.py"),
        "bin/srun": f'#!/bin/sh\nexec {shlex.join(srun)} "$@"\n',
    }
    if not is_on_slurm:
        gpus = host.launch["tasks"][0]["device_counts"].get("gpu", 0)
        files.update({"bin/scontrol": _ONLY_HOST, **{f"gpu-{n}": "" for n in range(gpus)}})
    os.makedirs(f"{temporary}/{TOOLS}/bin")
    for name, text in files.items():
        with open(f"{temporary}/{TOOLS}/{name}", "w", encoding="utf-8") as file:
            os.fchmod(file.fileno(), 0o755)
            file.write(text)

    first = [f"{tools}/bin"]
    lines = ["set +e +o pipefail", 'export SLURM_SUBMIT_DIR="$PWD" GPUYARD_SCRIPT_PID=$$']
    if not asked["cpus_per_task"]:
        lines.append("unset SLURM_CPUS_PER_TASK")  # The runner's own.
    if is_on_slurm:
        own = {"GPUYARD_JOB_ID", *host.launch["variables"], *host.secrets}
        lines.append(_LOGIN.format(names=shlex.join(sorted(own))))
        first += [f"{host.launch['environment']}/bin"] * host.launch["names_environment"]
    lines.append(f"PATH={shlex.quote(':'.join(first))}:$PATH")
    if asked["chdir"]:
        lines.append(f"cd -- {shlex.quote(asked['chdir'])} || exit")
    # As the kernel reads it: the interpreter, and the rest of the line as one argument.
    shebang = command.partition("\n")[0][2:] if command.startswith("#!") else ""
    interpreter = shebang.strip().split(None, 1) or ["/bin/bash"]
    return "\n".join(
        [*lines, shlex.join(["exec", *interpreter, f"{tools}/script", *asked["args"]])]
    )


def _is_on_slurm(host: Host) -> bool:
    return "srun" in host.launch


def _source_of(name: str) -> str:
    import pkgutil  # It reads from a zip too, as on YARN.

    return (pkgutil.get_data(__package__, name) or b"").decode()
