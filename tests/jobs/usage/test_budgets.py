import re
from datetime import UTC, date, datetime, timedelta

import pytest
import time_machine
from click.testing import CliRunner

from devices.inventory import poll_local
from jobs.models import Allocation, AuditEntry, Limit, Team
from jobs.scheduling import placement
from jobs.scheduling.budgets import mark_spent_budgets, set_limit, standing_of
from jobs.usage.ledger.imported import HistoryRow, add_history
from jobs.usage.ledger.rollups import take_back
from portal.cli import main
from tests.conftest import person
from tests.jobs.lifecycle.stepping import fresh, placed

JUNE = datetime(2026, 5, 31, 22, tzinfo=UTC)  # Its first midnight, in Berlin.


@pytest.fixture
def clock(owner):
    with time_machine.travel(JUNE + timedelta(days=10), tick=False) as traveller:
        poll_local()
        yield traveller


def used(gpus, first_day, days):
    start = JUNE + timedelta(days=first_day)
    add_history([HistoryRow("past", "owner", gpus, start, start + timedelta(days=days))])


def budget(hours, *, enforced=False):
    team = Team.objects.get(name="vision")
    set_limit(team, gpus=None, monthly_gpu_hours=hours, enforced=enforced, by="admin")
    return Limit.objects.get()


@pytest.mark.parametrize(
    ("hours", "runs_out_on"), [(100, date(2026, 6, 5)), (492, date(2026, 6, 21)), (721, None)]
)
def test_a_budget_runs_out_at_the_recent_pace(clock, hours, runs_out_on):
    used(1, -20, 30)
    standing = standing_of(budget(hours))
    assert (standing.gpu_hours, standing.runs_out_on) == (240, runs_out_on)
    assert standing.projected == pytest.approx(720)


def test_the_pace_is_the_last_weeks_and_a_new_team_has_that_of_its_own_days(clock):
    used(8, 0, 2)
    assert standing_of(budget(400)).runs_out_on is None
    used(1, 8, 2)
    assert standing_of(budget(384 + 48 + 36)).runs_out_on == date(2026, 6, 12)


@pytest.mark.parametrize("minutes", [0, 1, 90])
def test_a_budget_runs_out_on_the_evening_of_a_teams_first_jobs(yard, owner, minutes):
    yard.clock.move_to(JUNE + timedelta(days=29, hours=16, minutes=27))
    yard.hold(owner, 0, 1)
    yard.skip(minutes)

    standing = standing_of(budget(7.5))

    assert standing.runs_out_on == date(2026, 6, 30)
    assert standing.projected == pytest.approx(2 * 7.55)


def test_gpus_that_are_held_now_count_for_a_day_even_after_a_quiet_week(yard, owner):
    yard.clock.move_to(JUNE + timedelta(days=10))
    used(0.25, 0, 10)
    yard.hold(owner, 0, 1, 2, 3)

    standing = standing_of(budget(150))

    assert standing.runs_out_on == date(2026, 6, 11)
    assert standing.projected == pytest.approx(60 + 4 * 24 + 0.25 * 19 * 24)


def test_the_limit_form_changes_only_what_was_changed_in_it(owner, client, admin):
    def send(path="/usage/limits/", meanwhile=None, **typed):
        page = client.get(path).text
        inputs = re.findall(r'name="((?:initial-)?(?:gpus|monthly_gpu_hours))" value="(.*?)"', page)
        Limit.objects.update(**meanwhile or {})
        client.post(path, {"limit": "", "whose": "team vision", **dict(inputs), **typed})
        return Limit.objects.values_list("gpus", "monthly_gpu_hours").first()

    client.force_login(admin)
    assert send(gpus="4") == (4, None)
    assert send(gpus="", monthly_gpu_hours="100") == (4, 100)
    change = "/usage/limits/?for=team+vision"
    assert send(change, meanwhile={"gpus": 8}, monthly_gpu_hours="200") == (8, 200)
    assert send(change, gpus="") == (None, 200)
    assert send(change, monthly_gpu_hours="") is None


def test_a_spent_budget_holds_jobs_only_if_enforced_and_only_until_the_month_ends(clock, owner):
    used(1, 0, 5)
    budget(100)
    assert placed(owner, 1).waiting == "Starting."
    budget(125, enforced=True)
    clock.shift(timedelta(hours=6))  # The running job spends the rest.
    mark_spent_budgets()

    held = placed(owner, 1)

    assert held.state == "queued" and "vision has spent its budget" in held.waiting
    assert placed(owner, 0).waiting == placed(owner, 1, execution="opportunistic").waiting
    clock.move_to(JUNE + timedelta(days=30, seconds=1))
    placement.place_jobs()
    assert fresh(held).waiting == "Starting."


def test_only_an_admin_sets_limits_and_each_change_is_logged(clock, client, admin, lead):
    form = {"limit": "", "whose": "team vision", "gpus": "4", "monthly_gpu_hours": "1500"}
    client.force_login(lead)
    assert client.post("/usage/limits/", form).status_code == 403
    client.force_login(admin)
    assert client.post("/usage/limits/", form | {"gpus": "-1"}).status_code == 400

    for _ in range(2):
        client.post("/usage/limits/", form)
    removed = CliRunner().invoke(main, ["limit", "team", "Vision"])

    assert removed.output == "Team vision: no limit.\n" and not Limit.objects.exists()
    assert [(entry.by, str(entry)) for entry in AuditEntry.objects.order_by("id")] == [
        ("admin", "team vision: no limit → 4 GPUs at once, 1,500 GPU-hours a month"),
        ("(command line)", "team vision: 4 GPUs at once, 1,500 GPU-hours a month → no limit"),
    ]


def test_people_see_their_own_and_their_teams_limits(clock, client, owner, teammate, outsider):
    budget(100)
    Limit.objects.create(user=owner, gpus=2)
    placed(owner, 2)
    seen = {}
    for user in (owner, teammate, outsider):
        client.force_login(user)
        rows = client.get("/api/v1/limits/").json()["results"]
        seen[user.username] = [(row["team"] or row["user"], row["gpus_held"]) for row in rows]
        assert ("Team vision" in client.get("/usage/limits/").text) == (user != outsider)

    assert seen == {
        "owner": [("vision", 2), ("owner", 2)],
        "teammate": [("vision", 2)],
        "outsider": [],
    }


@pytest.mark.parametrize("rolled_up", [False, True])
def test_a_namesake_does_not_inherit_the_hours_of_a_deleted_user_or_team(clock, owner, rolled_up):
    used(1, 0, 1)
    if not rolled_up:
        take_back(Allocation.objects.all())
    assert standing_of(Limit(user=owner)).gpu_hours == standing_of(budget(1)).gpu_hours == 24

    owner.delete()
    Team.objects.all().delete()
    namesake = person("owner", "vision")

    assert standing_of(Limit(user=namesake)).gpu_hours == standing_of(budget(1)).gpu_hours == 0
