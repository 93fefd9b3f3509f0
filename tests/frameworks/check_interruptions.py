"""Both projects, on every engine. Too slow for CI, so run it by name."""

from tests.frameworks.interrupting import CHECKPOINTS, assert_they_end_as_if_undisturbed


def test_interrupted_projects_end_as_if_undisturbed(portal, alice, hadoop, torch_environment):
    assert_they_end_as_if_undisturbed(portal, alice, hadoop, torch_environment, CHECKPOINTS)
