"""Which card is which on a real Slurm, and its readings."""

import pytest

from tests.slurm.sandbox import gpu_uuid
from tests.support import wait_for

pytestmark = pytest.mark.slurm


def test_a_job_proves_its_cards_and_is_measured_with_no_exporter(slurm, portal):
    api = portal.add_user("carol")
    slurm.cancel_all()  # So that it gets the first card.
    slurm.set_utilization("n3", minor=0, percent=77, used_mib=900)
    job = api.submit("sleep 600", resources={"gpus": 1, "gpu_model": "t4"}, grace_period=0)

    def held():
        return [card for card in api.get("devices/").json()["results"] if card["job"] == job]

    try:
        wait_for(lambda: any(card["read_at"] for card in held()), 120)
        (card,) = held()
    finally:
        slurm.set_utilization("n3", minor=0, percent=0)
        api.cancel(job)
    api.wait(job, "cancelled")

    assert (card["uuid"], card["model"]) == (gpu_uuid("n3", 0), "Simulated T4")
    assert (card["utilization"], card["memory_used_mib"], card["memory_mib"]) == (77, 900, 16384)
    (after,) = api.get("devices/", q=card["uuid"]).json()["results"]
    assert (after["state"], after["utilization"], after["stale"]) == ("free", None, False)
