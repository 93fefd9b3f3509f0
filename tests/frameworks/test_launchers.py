"""The most telling cases of check_launchers.py."""

from tests.frameworks.launching import assert_ranks_meet, assert_saves_when_cancelled, only_local

pytestmark = only_local


def test_lightning_starts_a_process_for_each_gpu_of_each_worker(alice):
    assert_ranks_meet(alice, "python meet.py lightning", workers=2, gpus=2, ranks=4)


def test_a_save_ends_beside_data_loader_workers_under_torchrun_and_behind_tee(alice):
    assert_saves_when_cancelled(alice, "torchrun save.py 2>&1 | tee log")
