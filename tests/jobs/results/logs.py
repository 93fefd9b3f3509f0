"""Metrics files, and what is made of them.

`samples/` was written by Lightning 2.6, Transformers 5.17 and PyTorch 2.13. The first two trained,
stopped halfway, resumed from a checkpoint, and evaluated once more.
"""

import json
import shutil
from pathlib import Path

SAMPLES = Path(__file__).with_name("samples")


def place(library, folder, pattern="**/*"):
    """As if they were written now."""
    for path in sorted(filter(Path.is_file, (SAMPLES / library).glob(pattern))):
        target = folder / "outputs" / path.relative_to(SAMPLES / library)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target)


def curves(metrics):
    return {name: curve(metric) for name, metric in metrics.items()}


def losses(*pairs):
    return "".join(json.dumps({"step": step, "loss": loss}) + "\n" for step, loss in pairs)


def curve(metric):
    return list(zip(metric["steps"], metric["values"], strict=True))


def summary(metric):
    return [metric[key] for key in ("last", "min", "max", "step", "diverged")]
