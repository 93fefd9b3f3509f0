"""A Slurm that gets its slurmdbd later. It restarts the controller twice, so CI leaves it out."""

from jobs.clusters.polling import poll_cluster
from jobs.engines.slurm import polling
from jobs.models import Allocation
from jobs.usage.ledger.metering import catch_up, meter
from tests.slurm.sandbox import NO_ACCOUNTING
from tests.slurm.test_history import MARK, lab, lines, records, running, sbatch  # noqa: F401
from tests.support import wait_for


def test_what_is_seen_is_an_estimate_and_is_not_charged_again(slurm, lab, monkeypatch):  # noqa: F811
    def look():
        poll_cluster(lab)
        lab.refresh_from_db()
        meter(lab)

    monkeypatch.setattr(polling, "SETTINGS_SECONDS", 0)
    short, long = f"short{MARK}", f"long{MARK}"
    with slurm.configured(**NO_ACCOUNTING):
        sbatch(slurm, "bob", short, "--gpus=t4:2")
        sbatch(slurm, "bob", long, "-N2", "--gpus-per-node=a100:2")
        wait_for(lambda: running(slurm, "bob") == 2)
        look()
        assert lines(short) == lines(long) == [("running", True)]
        assert set(Allocation.objects.values_list("model", "count")) == {("t4", 2), ("a100", 4)}
        slurm.run("bob", "touch", short)
        wait_for(lambda: running(slurm, "bob") == 1)
    look()
    slurm.run("bob", "touch", long)
    wait_for(lambda: records(slurm, "bob", f"--name={long}"), 60)
    list(catch_up(lab))

    # Slurm has recorded both since, but without the GPUs that it was not counting at their start.
    assert lines(short) == lines(long) == [("unknown", True)]
