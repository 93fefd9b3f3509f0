"""The nodes and their stand-in cards."""

from pathlib import Path

from devices.plugins.simulated import simulated_uuid
from tests.yarn.sandbox.hardware import GPU_XML

TYPES = {"n1": "a100", "n2": "a100", "n3": "t4"}
# In nvidia-smi's order. Slurm's IDX follows the minor numbers, so on n2 the two disagree.
MINOR_NUMBERS = {"n1": (0, 1, 2, 3), "n2": (1, 2, 3, 0), "n3": (0, 1, 2, 3)}
SHARDS = {"n3": 8}


def gpu_uuid(node: str, minor: int) -> str:
    return simulated_uuid(f"{node}.slurm", minor)


def write_card(cards: Path, node: str, minor: int, percent: int = 0, used_mib: int = 0) -> None:
    (cards / node).mkdir(exist_ok=True)
    (cards / node).chmod(0o755)
    (draft := cards / f"{node}-{minor}").write_text(
        GPU_XML.format(
            model=f"Simulated {TYPES[node].upper()}",
            uuid=gpu_uuid(node, minor),
            minor=minor,
            used=used_mib,
            free=16384 - used_mib,
            utilization=percent,
            temperature=30 + percent // 2,
        )
    )
    draft.chmod(0o644)
    draft.replace(cards / node / f"{MINOR_NUMBERS[node].index(minor)}.xml")
