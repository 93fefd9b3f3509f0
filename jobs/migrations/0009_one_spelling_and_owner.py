"""What went by a name's exact spelling alone."""

from typing import Any

from django.apps.registry import Apps
from django.conf import settings
from django.db import migrations
from django.db.models import F, OuterRef, Subquery


def merge_prices(apps: Apps, schema_editor: object) -> None:
    """Of prices for `A100` and `a100`, keep the one that is spelled as a card is, or the first."""
    cards = set(apps.get_model("devices", "Device").objects.values_list("model", flat=True))
    prices = apps.get_model("jobs", "Price").objects.order_by("model")
    kept: dict[str, Any] = {}
    for price in sorted(prices, key=lambda price: price.model not in cards):
        if (other := kept.setdefault(price.model.lower(), price)) is not price:
            apps.get_model("jobs", "AuditEntry").objects.create(
                kind="price",
                by="(upgrade)",
                subject=price.model,
                text=f"{price.per_hour} → {other.per_hour}, as it is the same as {other.model}",
            )
            price.delete()


def keep_history_with_its_people(apps: Apps, schema_editor: object) -> None:
    """History that counted as a person's by its name goes on counting as theirs."""
    users = apps.get_model(settings.AUTH_USER_MODEL).objects
    lines = apps.get_model("jobs", "Allocation").objects.filter(
        source="imported", user=None, user_name__in=users.values("username")
    )
    if lines.update(user=Subquery(users.filter(username=OuterRef("user_name")).values("pk"))):
        # A new edition, which the portal then fills by itself.
        apps.get_model("jobs", "Books").objects.update(edition=F("edition") + 1)
        apps.get_model("jobs", "Rollup").objects.all().delete()
        apps.get_model("jobs", "Stamp").objects.all().delete()


class Migration(migrations.Migration):
    dependencies = [("jobs", "0008_receipts")]

    operations = [
        migrations.RunPython(merge_prices, migrations.RunPython.noop),
        migrations.RunPython(keep_history_with_its_people, migrations.RunPython.noop),
    ]
