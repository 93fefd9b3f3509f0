import pytest

from jobs.runner.rendezvous import variables


@pytest.mark.parametrize(
    ("workers", "code", "local_rank"),
    [
        (2, "from transformers import Trainer", "0"),
        (2, "def main():\n    import accelerate", "0"),
        (2, "import transformers\nimport pytorch_lightning as pl", None),
        (2, "import torch  # Not transformers.", None),
        (1, "from transformers import Trainer", None),
    ],
)
def test_workers_of_several_gpus_never_train_apart(tmp_path, workers, code, local_rank):
    (tmp_path / "train.py").write_text(code)
    tasks = [{"role": "worker", "rank": n, "device_counts": {"gpu": 2}} for n in range(workers)]

    found = variables(tasks, 0, ["host,1,2,3"] * workers, str(tmp_path))

    assert found.get("LOCAL_RANK") == local_rank
