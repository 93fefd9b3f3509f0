"""AMD GPUs, through `amd-smi`, or the older `rocm-smi` where that is missing or fails."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from devices.errors import Unreachable
from devices.plugins.amd import amd_smi, common, rocm_smi
from devices.plugins.base import GPU, Absent, Access, Card, Plugin, Reading
from devices.plugins.permissions import why_closed
from devices.plugins.tools import find_tool, run_tool
from devices.topology import Topology

OPT = Path("/opt")
VISIBLE = "ROCR_VISIBLE_DEVICES"
TOOLS = {"amd-smi": amd_smi.cards, "rocm-smi": rocm_smi.cards}


class AmdPlugin(Plugin):
    resource = GPU

    def discover(self) -> list[Card]:
        failures = []
        for tool in filter(find_tool, TOOLS):
            try:
                return common.identified(TOOLS[tool](run_tool))
            except Unreachable as failure:
                failures.append(str(failure))
        if failures:
            raise Unreachable(" ".join([why_closed(common.CONTROL_FILES), *failures]).strip())
        raise Absent("Neither amd-smi nor rocm-smi is on PATH.")

    def read(self, cards: Sequence[Card]) -> Mapping[str, Reading]:
        if cards[0].details["tool"] == "amd-smi":
            return amd_smi.readings(run_tool, cards)
        if find_tool("amd-smi"):  # Or the faults that it has told of would seem to be over.
            raise Unreachable("amd-smi failed, and rocm-smi does not report faults.")
        return {}

    def topology(self, cards: Sequence[Card]) -> Topology:
        if len(cards) < 2:
            return Topology()
        by_amd_smi = cards[0].details["tool"] == "amd-smi"
        return (amd_smi.topology if by_amd_smi else rocm_smi.topology)(run_tool, cards)

    def access(self, cards: Sequence[Card]) -> Access:
        # HIP numbers the cards that the runtime below it lets through, and reads either variable.
        numbers = ",".join(map(str, range(len(cards))))
        variables = {"HIP_VISIBLE_DEVICES": numbers, "CUDA_VISIBLE_DEVICES": numbers}
        numbered = {}
        if all(card.uuid.startswith("GPU-") for card in cards):
            variables[VISIBLE] = ",".join(card.uuid for card in cards)
        elif all("position" in card.details for card in cards):
            numbered[VISIBLE] = [int(card.details["position"]) for card in cards]
            variables[VISIBLE] = ",".join(map(str, numbered[VISIBLE]))
        own = [card.details["render_node"] for card in cards if card.details["render_node"]]
        return Access([*own, *common.CONTROL_FILES], variables, _folders(), numbered=numbered)


def _folders() -> list[str]:
    """/opt/rocm is a link, by way of /etc/alternatives, to a release such as /opt/rocm-7.0.0."""
    found = [path for name in ("rocm*", "amdgpu") for path in OPT.glob(name) if path.is_dir()]
    return sorted({str(each) for path in found for each in (path, path.resolve())})
