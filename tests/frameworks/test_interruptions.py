"""The most telling case of check_interruptions.py."""

from tests.frameworks.interrupting import CHECKPOINTS, assert_they_end_as_if_undisturbed
from tests.frameworks.launching import PROJECTS, only_local


def test_the_projects_know_nothing_of_gpuyard():
    for project in CHECKPOINTS:
        assert "gpuyard" not in (PROJECTS / project / "train.py").read_text().lower()


@only_local
def test_an_interrupted_trainer_ends_as_if_undisturbed(portal, alice, hadoop, torch_environment):
    assert_they_end_as_if_undisturbed(portal, alice, hadoop, torch_environment, ["trainer"])
