"""`python -m tests.jobs.local.two_jobs FOLDER LAYER...`: two jobs at once try both cards."""

import json
import sys
from pathlib import Path

from tests.jobs.local.tasks import HOLD, Run, engine_with, task

CARDS = ("card0", "card1")


def on_card(folder, card, script="", after=HOLD):
    """A task that holds one card, and says which of the cards it can open."""
    tries = f"""
export CUDA_VISIBLE_DEVICES=GPU-card0,GPU-card1
for card in {" ".join(CARDS)}; do
  if error=$( (: < {folder}/$card) 2>&1); then echo $card opens; else echo $card${{error##*:}}; fi
done
"""
    return task(
        script + tries + after,
        devices={"gpu": [f"GPU-{card}"]},
        device_files=[f"{folder}/{card}"],
        device_variables={"CUDA_VISIBLE_DEVICES": f"GPU-{card}"},
    )


def main(folder, *layers):
    engine = engine_with(Path(folder, "state"), layers)
    runs = [Run(engine, on_card(Path(folder, "hardware"), card)) for card in CARDS]
    for run in runs:
        run.wait_for_line("holding")
    for run in runs:
        run.release()
    assert not any(run.end().failure for run in runs)
    print(json.dumps([run.log().splitlines()[:2] for run in runs]))


if __name__ == "__main__":
    main(*sys.argv[1:])
