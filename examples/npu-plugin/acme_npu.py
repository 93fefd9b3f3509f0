"""A whole gpuyard plugin, for an accelerator that does not exist.

Its "driver" is the folder ACME_NPU_ROOT, with a folder for each NPU that is named by its serial
number. A file `load` in there says how busy the NPU is.
"""

import os
from pathlib import Path

from devices.plugins import Absent, Access, Card, Plugin, Reading


class AcmePlugin(Plugin):
    resource = "acme.com/npu"

    def discover(self):
        if not (root := os.environ.get("ACME_NPU_ROOT")):
            raise Absent("ACME_NPU_ROOT is not set.")
        folders = sorted(path for path in Path(root).resolve().iterdir() if path.is_dir())
        return [
            Card(
                uuid=f"ACME-{folder.name}",
                model="Acme NPU",
                index=index,
                simulated=True,
                details={"folder": str(folder)},
            )
            for index, folder in enumerate(folders)
        ]

    def read(self, cards):
        return {
            card.uuid: Reading(utilization=float(load_file(card).read_text()))
            for card in cards
            if load_file(card).exists()
        }

    def choose(self, free, count, placement):
        # The NPUs stand in a row, and neighbours talk fastest.
        if placement != "pack":
            return None
        row = sorted(free, key=lambda card: card.index)
        runs = (row[start : start + count] for start in range(len(row) - count + 1))
        return min(runs, key=lambda run: run[-1].index - run[0].index)

    def access(self, cards):
        folders = [card.details["folder"] for card in cards]
        # A real plugin would also list files=["/dev/acme0", "/dev/acmectl"].
        return Access(variables={"ACME_VISIBLE_NPUS": ",".join(folders)}, mounts=folders)

    def release(self, cards):
        for card in cards:
            load_file(card).write_text("0\n")


def load_file(card):
    return Path(card.details["folder"], "load")
