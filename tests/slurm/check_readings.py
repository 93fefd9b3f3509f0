"""An exporter gives busy and idle time to jobs that were started with plain `sbatch`."""

import pytest

from tests.exporters import Exporter, dcgm, page
from tests.slurm.portal import connected_portal
from tests.slurm.sandbox import gpu_uuid
from tests.slurm.sandbox.hardware import MINOR_NUMBERS
from tests.support import wait_for

pytestmark = pytest.mark.slurm


def test_each_job_gets_the_readings_of_the_card_that_it_can_open(slurm, tmp_path):
    script = '#!/bin/sh\nnvidia-smi -L > "card-$SLURM_JOB_ID"; sleep 600'
    opened = {}
    for user in ("alice", "bob"):
        job = slurm.run(user, "sbatch", "--parsable", "--gpus=1", "-wn2", input=script).stdout
        file = slurm.outside(slurm.home(user) / f"card-{job.strip()}")
        opened[user] = wait_for(lambda file=file: file.exists() and file.read_text())
    series = []
    for index, minor in enumerate(MINOR_NUMBERS["n2"]):
        uuid, also = gpu_uuid("n2", minor), {"MINOR_NUMBER": minor}
        use = 90 if uuid in opened["alice"] else 0
        series.append(dcgm("n2.lab.example", index, use, also=also, UUID=uuid))

    with (
        Exporter(page(*series)) as exporter,
        connected_portal(slurm, tmp_path, "--exporters", exporter.address) as portal,
    ):
        api = portal.add_user("root", "--admin")

        def hours():
            rows = api.get("usage/", group_by="user").json()["rows"]
            found = {r["key"]: (r["busy_gpu_hours"] > 0, r["idle_gpu_hours"] > 0) for r in rows}
            return found if found.get("alice") == (True, False) else None

        try:
            wait_for(hours, 180)
            cards = api.get("devices/").json()["results"]
            doctor = portal.run("cluster", "add", "slurm", "--no-trial", check=False).stdout
        finally:
            slurm.cancel_all()

    held = {card["holder"]["user"]: card for card in cards if card["holder"]}
    assert {user: card["utilization"] for user, card in held.items()} == {"alice": 90, "bob": 0}
    assert all(card["uuid"] in opened[user] for user, card in held.items())
    assert "Every card is measured on n2." in doctor and "No source reads n1, n3." in doctor
