from datetime import timedelta

import pytest

from jobs.errors import Conflict
from jobs.models import Job, Limit, ServerFolder, Team, Template
from jobs.scheduling.budgets import standing_of
from jobs.site.teams import remove_team, rename_team
from jobs.spec import parse_spec
from jobs.submission.job_templates import save_template
from jobs.usage.ledger import rollups
from jobs.usage.ledger.imported import HistoryRow, add_history
from jobs.usage.reports.report import usage_report
from jobs.usage.reports.scope import Scope, Viewpoint
from tests.conftest import person
from tests.jobs.usage.conftest import START

pytestmark = pytest.mark.database


def by_team(viewer=None):
    scope = Scope(START.date().replace(day=1), START.date(), Viewpoint(viewer))
    return {row.key: row.hours.held for row in usage_report(scope, "team").rows}


@pytest.fixture
def vision(yard):
    """With 2 hours imported before it was added, 1 of a job that ended, and 1 of one that runs."""
    add_history([HistoryRow("old", "someone", 2, START - timedelta(hours=1), START, "vision")])
    owner = person("owner", "vision")
    ended, _ = yard.hold(owner, 0), yard.hold(owner, 1)
    yard.skip(60)
    yard.end(ended)
    yard.poll()
    return Team.objects.get()


def test_a_renamed_team_keeps_its_usage_and_its_old_name_inherits_nothing(vision):
    owner = vision.memberships.get().user
    spec = {"command": "true", "team": "Vision"}
    Job.objects.update(spec=spec)
    Template.objects.create(name="train", owner=owner, spec=spec)

    rename_team(vision, "sight")
    newcomer = person("newcomer", "vision")

    assert by_team() == by_team(owner) == {"sight": 4} and by_team(newcomer) == {}
    months = {team.name: standing_of(Limit(team=team)).gpu_hours for team in Team.objects.all()}
    assert months == {"sight": 4, "vision": 0}
    assert {row.spec["team"] for row in (*Job.objects.all(), *Template.objects.all())} == {"sight"}
    assert not list(rollups.differences())
    with pytest.raises(Conflict, match="has this name already"):
        rename_team(vision, "VISION")


def test_removing_a_team_opens_nothing_and_leaves_nothing_to_a_namesake(yard, vision):
    with pytest.raises(Conflict, match="1 unfinished job"):
        remove_team(vision)
    yard.end(Job.objects.unfinished().get())
    folder = ServerFolder.objects.create(path="/data/faces")
    folder.readers.add(vision)
    with pytest.raises(Conflict, match="server folder /data/faces"):
        remove_team(vision)
    folder.readers.add(Team.objects.create(name="speech"))

    remove_team(vision)
    newcomer = person("newcomer", "vision")

    assert by_team() == {"vision (removed)": 4} and by_team(newcomer) == {}
    assert standing_of(Limit(team=Team.objects.get(name="vision"))).gpu_hours == 0
    assert Job.objects.count() == 2 and not Job.objects.visible_to(newcomer)
    assert not ServerFolder.objects.visible_to(newcomer)
    assert not list(rollups.differences())


def test_a_shared_template_opens_with_its_teams_new_name(machine, owner, client):
    spec = parse_spec({"command": "true"})
    template = save_template(owner, "t", spec, shared=True, written="command: 'true'  # Mine.\n")

    rename_team(template.team, "sight")

    client.force_login(owner)
    page = client.get(f"/jobs/new/?template={template.pk}&yaml").text
    assert "team: sight" in page and "# Mine." in page
