"""PyTorch leans on all that Landlock closes: shared memory, Unix sockets and signals."""

from dataclasses import replace

from tests.jobs.local.tasks import Run, engine_with, task

TRAIN = """
python - <<'END'
import torch, torch.distributed as dist
dist.init_process_group("gloo")
for strategy in ("file_descriptor", "file_system"):
    torch.multiprocessing.set_sharing_strategy(strategy)
    loader = torch.utils.data.DataLoader(torch.arange(100), batch_size=5, num_workers=2)
    dist.all_reduce(total := sum(batch.sum() for batch in loader))
    print("total", total.item())
torch.save(total, "total.pt")
dist.destroy_process_group()
END
"""


def test_two_workers_train_with_data_loaders(tmp_path, torch_environment):
    engine = engine_with(tmp_path / "state", ["landlock-4"])
    workers = [replace(task(TRAIN, memory_mib=2048), rank=rank) for rank in (0, 1)]
    run = Run(engine, *workers, environment=str(torch_environment), time_limit_seconds=300)
    for index in (0, 1):
        engine.wait_for_end(run.handle, index)
    engine.tidy(run.handle.folder)

    assert not run.end().failure, run.log(0) + run.log(1)
    assert [run.log(index).count("total 9900\n") for index in (0, 1)] == [2, 2]
    assert (run.root / "work/0/total.pt").exists()
