from django.utils import timezone

from devices import drains
from devices.health import ALERTS
from devices.models import Change, Device
from jobs.engines.inventory import UNNAMED
from jobs.models import Availability, OutsideApplication
from jobs.usage.ledger.periodic import observe
from tests.benchmarks.yarn_writes import rows_written
from tests.jobs.clusters.conftest import waiting
from tests.jobs.slots.conftest import Lab


def outside(cluster, application, user):
    now = timezone.now()
    return OutsideApplication.objects.create(
        cluster=cluster,
        application=application,
        user_name=user,
        gpus=1,
        started_at=now,
        charged_until=now,
    )


def test_slots_are_on_the_board_with_their_holders_and_are_not_measured(lab, as_admin):
    outside(lab.cluster, "7", "carol")
    lab.holders = {("n1", 0): ["7"], ("n1", 1): ["12", "7"], ("n1", 2): [UNNAMED]}
    lab.poll()

    first, shared, *_ = lab.devices()
    assert (first.uuid, first.model, first.is_stale) == ("lab/n1/gpu/0", "a100", False)
    assert lab.holding() == ["carol", "carol", "(not told)", None]
    assert (lab.shown().free, lab.shown().oldest_stale) == (1, None)
    assert "Shared with 1 more" in as_admin.get(first.node.get_absolute_url()).text
    page = as_admin.get(shared.get_absolute_url()).text
    assert "This is slot 1" in page and "not measured" in page and "readings are" not in page
    observe()
    assert set(Availability.objects.values_list("model", "state")) == {
        ("a100", Availability.State.USABLE)
    }


def test_a_poll_writes_only_the_slots_that_differ(lab):
    lab.give("7", 0, 1)

    with rows_written() as rows:
        lab.poll()
        lab.give("", 1)

    assert rows["device"] == 1


def test_an_id_names_work_only_on_its_own_cluster_and_while_it_runs(lab, admin, owner):
    other = Lab("other", admin)
    waiting(lab.cluster, owner).attempts.update(application="7", ended_at=timezone.now())
    outside(other.cluster, "7", "carol")
    for each in (lab, other):
        each.give("7", 0)

    assert (lab.holding()[0], other.holding()[0]) == (None, "carol")
    outside(lab.cluster, "7", "dave")
    assert (lab.holding()[0], other.holding()[0]) == ("dave", "carol")


def test_slots_that_go_change_type_or_come_back_raise_no_alarm(lab):
    ids = [device.pk for device in lab.devices()]

    for types in (["a100", "h100"], [], ["t4"] * 4):
        lab.types["n1"] = types
        lab.poll()
        assert [slot.device.model for slot in lab.shown().slots] == types

    assert [device.pk for device in lab.devices()] == ids
    assert lab.shown().free == 4
    assert not Change.objects.filter(kind__in=ALERTS)


def test_the_slots_of_a_retired_node_come_back_with_it(lab):
    lab.cluster.nodes.update(state="lost")
    drains.retire(lab.cluster.nodes.get(name="n1"), reason="Sold", by="admin")

    lab.poll()

    assert (lab.shown().free, Device.objects.count()) == (4, 8)
