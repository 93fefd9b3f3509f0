from datetime import UTC, date, datetime, timedelta
from importlib import import_module

import pytest
from django.apps import apps

from devices.models import Device
from jobs.models import AuditEntry, LedgerState, Price
from jobs.usage.ledger import rollups
from jobs.usage.ledger.imported import HistoryRow, add_history
from jobs.usage.reports.report import total_of
from jobs.usage.reports.scope import Scope, Viewpoint
from tests.conftest import person
from tests.support import ROOT

pytestmark = pytest.mark.database

[SOURCE] = ROOT.glob("jobs/migrations/*_one_spelling_and_owner.py")
migration = import_module(f"jobs.migrations.{SOURCE.stem}")


def test_history_that_a_person_had_by_name_stays_theirs(db, monkeypatch):
    monkeypatch.setitem(apps.all_models["jobs"], "books", LedgerState)  # Its name at the time.
    noon = datetime(2026, 5, 4, 12, tzinfo=UTC)
    add_history(HistoryRow("old", name, 2, noon, noon + timedelta(hours=1)) for name in "ab")
    viewers = [person("a"), None]

    migration.keep_history_with_its_people(apps, None)

    for _ in ("before the rollups are rebuilt", "after"):
        scopes = [Scope(noon.date(), noon.date(), Viewpoint(viewer)) for viewer in viewers]
        assert [total_of(scope).held for scope in scopes] == [2, 4]
        rollups.roll_up()
    assert not list(rollups.differences())


def test_of_two_spellings_prices_the_cards_own_is_kept(yard):
    Device.objects.update(model="t4")
    for day, (model, price) in enumerate({"T4": 1, "t4": 2, "L4": 3}.items(), start=1):
        # Their days differ only to get them past today's constraint.
        Price.objects.create(model=model, per_hour=price, since=date(2026, 1, day))

    migration.merge_prices(apps, None)

    assert dict(Price.objects.values_list("model", "per_hour")) == {"t4": 2, "L4": 3}
    assert str(AuditEntry.objects.get()).startswith("T4: 1.0000 → 2.0000")
