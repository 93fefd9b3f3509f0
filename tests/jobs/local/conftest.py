import pytest

from tests.jobs.local.tasks import Run, engine_with


@pytest.fixture
def start(tmp_path):
    runs = []

    def start(layers, *tasks, engine=None, **fields):
        runs.append(Run(engine or engine_with(tmp_path / "state", layers, **fields), *tasks))
        return runs[-1]

    yield start
    for run in runs:
        run.engine.stop(run.handle, 0)
        run.end()
        run.engine.tidy(run.handle.folder)
