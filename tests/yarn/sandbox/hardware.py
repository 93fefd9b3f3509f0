"""Stand-ins for what a GPU node has: `nvidia-smi`, a cgroup tree and the setuid helper."""

import os
import shutil
import sys
import uuid
from pathlib import Path

# The one on PATH may be a version manager's script, which costs more than Python's own start.
PYTHON = Path(sys.executable).resolve()
GPU_MODEL = "Simulated GPU 16GB"
# By node, in index order. Real machines do not always number the two alike either.
MINOR_NUMBERS = [(0, 1, 2, 3), (1, 2, 3, 0)]

GPU_XML = """\
  <gpu>
    <product_name>{model}</product_name>
    <uuid>{uuid}</uuid>
    <minor_number>{minor}</minor_number>
    <fb_memory_usage>
      <total>16384 MiB</total><used>{used} MiB</used><free>{free} MiB</free>
    </fb_memory_usage>
    <utilization><gpu_util>{utilization} %</gpu_util></utilization>
    <temperature><gpu_temp>{temperature} C</gpu_temp></temperature>
  </gpu>
"""

# In place of the cgroup: of the GPUs' files, a container finds those that YARN has not excluded.
ISOLATE = """\
set -e
excluded=$(sed -n "s/^--module-gpu --container_id $CONTAINER_ID --excluded_gpus //p" \\
  {folder}/isolation.log)
mount --rbind /dev {folder}/dev
mount -t tmpfs none /dev
ln -s {folder}/dev/* /dev
rm -f /dev/nvidia*
mount --bind {folder}/driver /proc/driver
for minor in 0 1 2 3; do
  case ",$excluded," in *",$minor,"*) ;; *) touch /dev/nvidia$minor ;; esac
done
exec {python} "$@"\
"""


def gpu_uuid(node: int, index: int) -> str:
    return f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, f'gpuyard-sandbox-{node}-{index}')}"


def install_hardware(node: int, folder: Path, *, isolated: bool) -> None:
    """`nvidia-smi` prints the folder's `gpus.xml`, which a test may rewrite."""
    (folder / "cgroup/devices").mkdir(parents=True, exist_ok=True)
    gpus = "".join(
        GPU_XML.format(
            model=GPU_MODEL,
            uuid=gpu_uuid(node, index),
            minor=minor,
            used=256 * index,
            free=16384 - 256 * index,
            utilization=index,
            temperature=30 + index,
        )
        for index, minor in enumerate(MINOR_NUMBERS[node])
    )
    (folder / "gpus.xml").write_text(
        f"<nvidia_smi_log>\n  <driver_version>0.0</driver_version>\n{gpus}</nvidia_smi_log>\n"
    )
    _write_script(folder / "nvidia-smi", f"exec cat {folder}/gpus.xml")
    _write_script(folder / "container-executor", f'echo "$@" >> {folder}/isolation.log')
    shutil.rmtree(folder / "bin", ignore_errors=True)
    (folder / "bin").mkdir()
    if isolated:
        _install_isolation(node, folder)
    else:
        (folder / "bin/python3").symlink_to(PYTHON)


def _install_isolation(node: int, folder: Path) -> None:
    for index, minor in enumerate(MINOR_NUMBERS[node]):
        (card := folder / f"driver/nvidia/gpus/{index}").mkdir(parents=True, exist_ok=True)
        (card / "information").write_text(
            f"GPU UUID: {gpu_uuid(node, index)}\nDevice Minor: {minor}\n"
        )
    (folder / "dev").mkdir(exist_ok=True)
    as_root = "" if os.geteuid() == 0 else "--map-root-user"
    _write_script(folder / "bin/python3", f'exec unshare --mount {as_root} {folder}/isolate "$@"')
    _write_script(folder / "isolate", ISOLATE.format(folder=folder, python=PYTHON))


def _write_script(path: Path, line: str) -> None:
    path.write_text(f"#!/bin/sh\n{line}\n")
    path.chmod(0o755)
