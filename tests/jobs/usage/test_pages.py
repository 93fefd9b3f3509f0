import csv
import html
import io
import random
import re
from datetime import timedelta

import pytest
import time_machine
from django.utils.html import strip_tags

from jobs.engines.base import Failure
from jobs.lifecycle import states
from jobs.models import Allocation, Job, Price, State, Team
from jobs.usage.ledger import rollups
from jobs.usage.ledger.imported import HistoryRow, add_history
from tests.jobs.usage.conftest import START
from tests.jobs.usage.random_ledger import NOW, fill

NUMBER_LINK = re.compile(r'<a [^>]*href="(/usage/details/[^"]+)"[^>]*>(?:<strong>)?([\d,.]+)\b')
TABLES = ["", "jobs/", "waits/", "demand/", "capacity/"]
PAGES = ["/usage/", "/usage/details/", "/usage/waits/", "/usage/capacity/"]


@pytest.fixture
def visit(client):
    def get(user, path, /, **query):
        client.force_login(user)
        return client.get(path, query or None)

    return get


@pytest.fixture
def read(visit):
    return lambda *where, **query: " ".join(strip_tags(visit(*where, **query).text).split())


@pytest.fixture
def team_page(owner):
    return f"/usage/teams/{Team.objects.get(name='vision').pk}/"


def rows_of(response):
    return list(csv.DictReader(io.StringIO(response.getvalue().decode(), newline="")))


@pytest.mark.parametrize(
    ("viewer", "page"),
    [
        ("admin", "/usage/?group_by=model"),
        ("admin", "/usage/capacity/"),
        ("lead", "/usage/?group_by=month&state=failed&state=running"),
        ("lead", "team"),
    ],
)
@time_machine.travel(NOW, tick=False)
def test_every_number_leads_to_jobs_that_add_up_to_it(
    request, visit, owner, team_page, viewer, page
):
    viewer = request.getfixturevalue(viewer)
    fill(random.Random(5), [owner, viewer])
    rollups.roll_up()
    links = set(NUMBER_LINK.findall(visit(viewer, team_page if page == "team" else page).text))
    assert len(links) > 6
    for href, number in links:
        behind = visit(viewer, html.unescape(href)).context
        listed = sum(work.amount(behind["measure"]) for work in behind["rows"])
        assert listed == pytest.approx(behind["sum"])
        assert f"{listed:,.{len(number.partition('.')[2])}f}" == number, href


def test_pages_of_jobs_hold_each_once_and_account_for_the_rest(yard, visit, admin):
    add_history(
        HistoryRow(f"old-{n}", "ada", n, START - timedelta(hours=1), START) for n in range(60)
    )
    first, second = (visit(admin, "/usage/details/", offset=n).context for n in (0, 50))
    assert [work.gpus for work in first["rows"] + second["rows"]] == list(range(59, -1, -1))
    assert (first["on_later_pages"], second["on_earlier_pages"]) == (45, 1725)
    following = visit(admin, "/api/v1/usage/jobs/").json()["next"]
    assert len((last := visit(admin, following).json())["results"]) == 10
    assert last["next"] is None
    assert len(rows_of(visit(admin, "/api/v1/usage/jobs/", format="csv"))) == 60


def test_a_deleted_job_stays_behind_its_number(yard, read, owner, lead):
    job = yard.hold(owner, 0, 1, name="resnet")
    yard.run(3)
    yard.end(job, Failure("exit_code", "Failed."))
    yard.run(1)
    Job.objects.all().delete()
    owner.delete()
    page = read(lead, "/usage/details/", measure="wasted")
    assert "0.10 GPU-hours wasted" in page
    assert "resnet deleted owner · 2 GPUs · failed" in page


def test_the_team_page_compares_with_the_days_before(yard, read, teammate, team_page):
    add_history(
        HistoryRow("old", user, gpus, at, at + timedelta(hours=1), team=team)
        for user, team, gpus, at in [
            ("owner", "vision", 30, START - timedelta(days=6)),
            ("owner", "vision", 20, START - timedelta(days=7)),
            ("owner", "speech", 99, START - timedelta(days=1)),
        ]
    )
    page = read(teammate, team_page, **{"from": "2026-04-28"})
    assert "30.0 GPU-hours, against 20.0 in the 7 days before" in page
    assert "+50%" in page


def test_demand_is_the_wait_for_room_by_the_model_asked_for(yard, visit, owner, lead, outsider):
    yard.hold(outsider, 0, 1)
    served, unserved = yard.submit(owner, 2, gpu_model="T4"), yard.submit(owner, 4)
    yard.submit(owner, 0)
    yard.submit(outsider, 8)
    yard.run(3)
    yard.start(served, 2, 3)
    states.move(unserved, State.QUEUED)
    yard.run(3)

    report = visit(lead, "/api/v1/usage/demand/").json()
    columns = ("median_wait_seconds", "unmet_gpu_hours", "queued_gpu_hours", "waiting_now")
    assert {row["key"]: [row[name] for name in columns] for row in report["rows"]} == {
        "(any model)": [360, 0.2, 0.2, 1],
        "T4": [180, 0.1, 0, 0],
    }
    assert report["total"]["peak_gpus_short"] == 6
    t4 = report["rows"][1]
    assert (t4["used_gpu_hours"], t4["capacity_gpu_hours"]) == pytest.approx((0.3, 0.4))
    assert visit(owner, "/api/v1/usage/demand/").json()["rows"][1]["used_gpu_hours"] is None
    behind = visit(owner, "/usage/waits/", model="T4").context
    assert ([wait.job_id for wait in behind["rows"]], behind["sum"]) == ([served.pk], 0.1)


def test_who_sees_what(yard, visit, owner, teammate, lead, outsider, admin, team_page):
    yard.hold(owner, 0, name="secret-plan")
    yard.run(2)
    people = (teammate, lead, outsider, admin)
    assert [visit(each, team_page).status_code for each in people] == [200, 200, 404, 200]
    assert [visit(each, "/usage/capacity/").status_code for each in people] == [403, 200, 200, 200]
    assert visit(teammate, "/api/v1/usage/capacity/").status_code == 404
    assert visit(lead, "/settings/accounting/").status_code == 403
    for path in ("/usage/details/", "/usage/waits/", "/api/v1/usage/jobs/", "/api/v1/usage/waits/"):
        seen = ["secret-plan" in visit(each, path, team="vision").text for each in people]
        assert seen == [True, True, False, True]


@pytest.mark.parametrize("table", TABLES)
def test_every_table_is_csv_without_formulas(yard, visit, owner, admin, table):
    yard.cluster.name = owner.username = "-ada"
    owner.save()
    yard.cluster.save()
    yard.hold(owner, 0, name="=cmd()", gpu_model="@T4")
    yard.run(2)
    rows = rows_of(visit(admin, f"/api/v1/usage/{table}", format="csv"))
    starts = {cell[:1] for row in rows for cell in row.values()}
    assert "'" in starts
    assert starts.isdisjoint("=+-@")


def test_names_stay_text(yard, visit, owner, admin, team_page):
    name = "<img src=x>"
    yard.hold(owner, 0, name=name, gpu_model=name)
    Allocation.objects.update(user_name=name, model=name, cluster_name=name)
    yard.run(2)
    for path in (*PAGES, team_page, "/settings/accounting/"):
        assert name not in visit(admin, path, cluster=name).text


@pytest.mark.parametrize(
    "query",
    [
        {"from": "soon"},
        {"user": "a\0b"},
        {"offset": "-1"},
        {"measure": "key"},
        {"team": ["a"] * 51},
    ],
)
def test_a_bad_query_is_refused_by_field(visit, admin, query):
    assert visit(admin, "/usage/details/", **query).status_code == 400
    assert visit(admin, "/api/v1/usage/jobs/", **query).json().keys() == query.keys()


@pytest.mark.parametrize("days", [("1970-01-01", "1979-12-31"), ("2999-12-01", "2999-12-31")])
def test_the_ends_of_the_calendar_are_empty_pages(yard, visit, owner, admin, team_page, days):
    yard.hold(owner, 0)
    yard.run(1)
    for path in (*PAGES, team_page):
        assert "empty" in visit(admin, path, **{"from": days[0], "to": days[1]}).text


def test_prices_give_costs_and_say_what_has_none(yard, client, visit, admin):
    hour = (START - timedelta(hours=1), START)
    models = {"T4": 8, "T4 MIG 1g": 0.5, "L4": 2}
    add_history(HistoryRow(model, "ada", n, *hour, model=model) for model, n in models.items())
    assert visit(admin, "/api/v1/usage/").json()["total"]["cost"] is None

    def post(price):
        form = {"set_price": "", "model": "T4", "per_hour": price}
        return client.post("/settings/accounting/", form).status_code

    assert [post(price) for price in ("-1", "NaN", "1,5", "1e30", "0.4")] == [400] * 4 + [302]
    client.post("/settings/accounting/", {"set_currency": "", "currency": "EUR"})
    report = visit(admin, "/api/v1/usage/").json()
    assert (report["currency"], report["total"]["unpriced_gpu_hours"]) == ("EUR", 2)
    assert report["total"]["cost"] == pytest.approx(3.4)


def test_a_small_cost_keeps_its_cents_beside_large_ones(yard, read, admin):
    Price.objects.create(model="T4", per_hour=0.3)
    hour = (START - timedelta(hours=1), START)
    gpus = {"ada": 10_000, "bob": 1, "eve": 0.01}
    add_history(HistoryRow("old", user, n, *hour, model="T4") for user, n in gpus.items())

    assert re.search(r"ada .* 3,000.00 bob .* 0.30 eve .* &lt;0.01 Total", read(admin, "/usage/"))


def test_the_before_column_has_those_who_have_stopped_and_adds_up(yard, visit, owner, team_page):
    add_history(
        HistoryRow("old", user, gpus, at := START - timedelta(days), at + timedelta(1), "vision")
        for user, gpus, days in [("ada", 1, 5), ("ada", 2, 40), ("bob", 4, 40)]
    )
    page = visit(owner, team_page)

    rows = [(row.key, row.hours.held, before.held) for row, before in page.context["people"]]
    assert rows == [("ada", 24, 48), ("bob", 0, 96)]
    assert re.search(r"Total\D*24.0\D*144.0", strip_tags(page.text.replace("<td", " <td")))


def test_an_admin_is_shown_unknown_users_and_gives_one_to_a_team(yard, client, visit, lead, admin):
    yard.cards[0] = ["etl"]
    yard.run(3)
    assert visit(admin, "/settings/accounting/").context["nobodys"] == ["etl"]
    form = {"set_alias": "", "name": "etl", "with_past": "on"}
    assert client.post("/settings/accounting/", form).status_code == 400
    client.post("/settings/accounting/", form | {"team": Team.objects.get().pk})
    rows = visit(lead, "/api/v1/usage/", group_by="team").json()["rows"]
    assert [row["key"] for row in rows] == ["vision"]


def test_a_jobs_page_shows_its_own_use_and_none_of_the_last_holders(yard, visit, owner):
    yard.cards[0] = 100
    yard.clock.shift(timedelta(seconds=20))
    yard.poll()
    yard.cards |= {0: 0, 1: 60}
    job = yard.hold(owner, 0, 1)
    yard.run(10)
    page = visit(owner, job.get_absolute_url())
    lanes = page.context["use"].lanes
    assert [{use for _, _, use in lane.readings} for lane in lanes] == [{0}, {60}]
    assert "GPU 090% idle" in strip_tags(page.text)
