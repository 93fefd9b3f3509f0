"""Reads what a runner has kept of its vendor tool's output. The job's user can write it too."""

from dataclasses import replace

from pydantic import BaseModel, Field, ValidationError

from devices.errors import Unreachable
from devices.plugins import answers, nvidia
from devices.plugins.amd import amd_smi, rocm_smi
from devices.plugins.base import Card
from jobs.engines.base import Sample
from jobs.runner.slurm import cards


class _Document(BaseModel):
    id: str = Field(pattern=r"^\w{1,40}$")
    outputs: dict[str, str]  # By command line.
    buses: dict[str, str] = {}  # AMD's UUIDs by PCI address. Its tools give other numbers.

    def run(self, *argv: str, **_: object) -> bytes:
        if (output := self.outputs.get(" ".join(argv))) is None:
            raise Unreachable(f"{argv[0]} was not asked that.")
        return output.encode(errors="replace")


def sample_in(text: str) -> Sample | None:
    try:
        document = _Document.model_validate_json(text)
        found = _amd(document) if document.buses else nvidia.cards_elsewhere(document.run)
        checked = answers.checked_cards(found)
    except (answers.Nonsense, Unreachable, ValidationError):
        return None
    possible = (replace(c, reading=answers.possible_reading(c, c.reading)[0]) for c in checked)
    return Sample(document.id, {card.uuid: card for card in possible})


def _amd(document: _Document) -> list[Card]:
    tool = rocm_smi if cards.ROCM_SMI in document.outputs else amd_smi
    listed = {card.details["bus"].lower(): card for card in tool.cards(document.run)}
    own = [replace(listed[bus], uuid=uuid) for bus, uuid in document.buses.items() if bus in listed]
    readings = amd_smi.readings(document.run, own) if tool is amd_smi else {}
    return [replace(card, reading=readings.get(card.uuid, card.reading)) for card in own]
