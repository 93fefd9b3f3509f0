from datetime import date, timedelta

import pytest

from jobs.models import AuditEntry, Price
from jobs.usage.ledger.imported import HistoryRow, add_history
from jobs.usage.reports.timeline import timeline_of
from tests.jobs.usage.conftest import START

MIDNIGHT = START - timedelta(hours=10)  # Today's, in Berlin.


@pytest.fixture
def send(yard, client, admin):
    client.force_login(admin)
    return lambda **form: client.post("/settings/accounting/", form)


def costs(client):
    rows = client.get("/api/v1/usage/", {"group_by": "day"}).json()["rows"]
    return [row["cost"] for row in rows]


def test_a_new_price_changes_no_earlier_cost_and_each_change_is_logged(send, client):
    days = (MIDNIGHT - timedelta(days=2), MIDNIGHT + timedelta(hours=1))
    add_history([HistoryRow("old", "ada", 1, *days, model="t4")])

    for price in ("2", "2", "3", "3"):
        send(set_price="", model="T4", per_hour=price)
    assert costs(client) == [48, 48, 3]
    send(set_price="", model="T4", per_hour="1", since="2026-05-03")
    assert costs(client) == [48, 24, 3]
    send(remove_price=Price.objects.first().pk)
    assert costs(client) == [None, 24, 3]

    assert list(map(str, AuditEntry.objects.filter(kind="price", by="admin").reverse())) == [
        "T4, from the start: no price → 2",
        "T4, from 2026-05-04: 2 → 3",
        "T4, from 2026-05-03: 2 → 1",
        "T4, from the start: 2 → no price",
    ]


def test_a_job_that_runs_through_a_change_of_price_pays_both(yard, owner):
    Price.objects.create(model="T4", per_hour=1)
    Price.objects.create(model="T4", per_hour=10, since=date(2026, 5, 5))
    job = yard.hold(owner, 0)
    yard.skip(15 * 60)

    assert timeline_of(job).hours.cost == 14 + 10
