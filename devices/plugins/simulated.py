"""GPUs that do not exist, for trying gpuyard without hardware. Their jobs run on the CPU."""

import uuid
from collections.abc import Sequence

from devices.plugins.base import GPU, Access, Card, Plugin, Reading

MODEL = "Simulated GPU 24GB"
MEMORY_MIB = 24576
IDLE = Reading(utilization=0, memory_used_mib=0, temperature_c=30, power_w=20)


def simulated_uuid(node: str, index: int) -> str:
    return f"GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, f'{index}.{node}.simulated')}"


class SimulatedPlugin(Plugin):
    resource = GPU

    def __init__(self, count: int) -> None:
        self.count = count

    def discover(self) -> list[Card]:
        return [
            Card(
                uuid=simulated_uuid("local", index),
                model=MODEL,
                index=index,
                memory_mib=MEMORY_MIB,
                simulated=True,
                reading=IDLE,
            )
            for index in range(self.count)
        ]

    def access(self, cards: Sequence[Card]) -> Access:
        return Access(variables={"CUDA_VISIBLE_DEVICES": ",".join(card.uuid for card in cards)})
