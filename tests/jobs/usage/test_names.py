"""Whose imported history is, and how it is spelled, as people and teams come and go."""

from datetime import timedelta

import pytest
from django.db.models import Q

from devices.models import Device
from jobs.models import Allocation, AuditEntry, Limit, Membership, Price, Team
from jobs.scheduling.budgets import standing_of
from jobs.usage.ledger import rollups
from jobs.usage.ledger.imported import HistoryRow, add_history
from jobs.usage.ledger.matching import match_names
from jobs.usage.reports.demand import demand_report
from jobs.usage.reports.report import total_of, usage_report
from jobs.usage.reports.scope import Scope, Viewpoint
from tests.conftest import person
from tests.jobs.usage.conftest import START

MAY = (START.date().replace(day=1), START.date())


@pytest.fixture(params=["rolled up", "not rolled up"])
def imported(request, yard):
    def add(user, gpus, **columns):
        add_history([HistoryRow("old", user, gpus, START - timedelta(hours=1), START, **columns)])
        if request.param == "not rolled up":
            rollups.take_back(Allocation.objects.all())

    yield add
    assert not list(rollups.differences())


@pytest.fixture
def send(client, admin):
    client.force_login(admin)
    return lambda **form: client.post("/settings/accounting/", form, follow=True).text


def held(group, viewer=None):
    list(match_names())
    report = usage_report(Scope(*MAY, Viewpoint(viewer)), group)
    return {row.key: row.hours.held for row in report.rows}


def month_of(user):
    return standing_of(Limit(user=user)).gpu_hours


def test_mapping_an_imported_name_moves_its_past_and_takes_later_files(imported, send, owner):
    imported("ALovelace", 1)
    imported("alovelace", 2, team="maths")
    form = {"set_alias": "", "name": "alovelace", "person": owner.pk, "with_past": "on"}

    assert "3.00 past GPU-hours moved" in send(**form)
    assert "No past hours moved" in send(**form)
    imported("ALOVELACE", 4)

    assert held("user", owner) == {"owner": 7} and held("team") == {"vision": 5, "maths": 2}
    assert [entry.text for entry in AuditEntry.objects.filter(kind="alias").reverse()] == [
        "not mapped → owner",
        "3.00 past GPU-hours went to owner.",
    ]


@pytest.mark.parametrize("picked", ["ada", "ADA"])
def test_history_is_a_later_namesakes_only_once_an_admin_confirms_it(
    imported, send, client, picked
):
    imported("ada", 1)
    ada = person(picked, "vision")
    imported("Ada", 2)
    assert held("user", ada) == {} and not month_of(ada) and not Allocation.objects.visible_to(ada)
    assert "confirm the match" in client.get("/settings/imports/").text

    assert "3.00 imported GPU-hours went to" in send(confirm_match=ada.pk)
    imported("ada", 4)

    assert held("user", ada) == {picked: 7} and held("team") == {"vision": 7} and month_of(ada) == 7
    assert "confirm the match" not in client.get("/settings/imports/").text


def test_history_reaches_the_team_that_its_account_joins_first(imported):
    ada = person("ada")
    imported("ada", 1)
    imported("ada", 2, team="MATHS")
    assert held("team") == {"(no team)": 1, "MATHS": 2}

    for name in ("vision", "maths"):
        Membership.objects.create(user=ada, team=Team.objects.create(name=name))

    assert held("team") == {"vision": 1, "maths": 2}
    ada.memberships.first().delete()
    assert held("team") == {"vision": 1, "maths": 2}


def test_a_new_user_inherits_nothing_from_a_deleted_one_of_that_name(imported, yard):
    yard.cards[0] = ["ada"]  # Over ssh, before there was any such account.
    yard.run(2)
    first = person("ada")
    imported("ada", 2)
    first.delete()

    second = person("ada")

    assert month_of(second) == 0 and held("user", second) == {}
    assert held("user")["ada (removed)"] == 2


def test_names_in_any_letter_case_are_one_across_files_and_take_the_sites_spelling(imported):
    imported("bob", 1, model="a100", cluster="LAB", team="Maths")
    imported("BOB", 2, model="A100", cluster="Lab", team="MATHS")
    groups = ("user", "team", "cluster", "model")
    assert [held(g) for g in groups] == [{"bob": 3}, {"Maths": 3}, {"lab": 3}, {"a100": 3}]
    Price.objects.create(model="A100", per_hour=2)
    assert total_of(Scope(*MAY, only={"model": ["A100"]})).cost == 6

    Device.objects.update(model="A100")
    rollups.restamp(Q(), cluster_name="Lab")

    assert (held("model"), held("cluster")) == ({"A100": 3}, {"lab": 3})


def test_jobs_that_ask_for_a_model_in_any_letter_case_wait_in_one_row(yard, owner):
    for model in ("A100", "a100"):
        yard.submit(owner, gpu_model=model)
    yard.skip(60)

    rows = demand_report(Scope(*MAY, only={"model": ["a100"]})).rows

    assert [(row.key.upper(), row.unmet_gpu_hours) for row in rows] == [("A100", 2)]
