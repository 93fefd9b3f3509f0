"""Adding a watched cluster, and what people then see of it."""

import pytest
from click.testing import CliRunner
from django.test import Client

from devices.models import Cluster, Device, Node
from devices.plugins.base import Card, Process, Reading
from jobs.engines.sources.base import HostReading
from jobs.engines.yarn import connecting
from jobs.errors import Invalid
from jobs.models import Team
from jobs.spec import parse_spec
from jobs.submission.actions import submit_job
from jobs.usage.ledger.groups import map_group
from portal.cli.cluster import add
from portal.models import Notification
from portal.notifications.events import post_news
from tests.conftest import person
from tests.exporters import Exporter, dcgm, page
from tests.portal.notifications.conftest import add_channel
from tests.watched.conftest import OFF, card, device, host


def text_of(viewer, path):
    (client := Client()).force_login(viewer)
    response = client.get(path)
    assert response.status_code == 200
    return response.text


@pytest.fixture
def exporter():
    with Exporter(page(dcgm("gpu1", 0), dcgm("gpu1", 1))) as running:
        yield running


def test_the_command_returns_with_cards_on_the_board(machine, exporter, owner):
    done = CliRunner().invoke(add, ["lab", "--exporters", exporter.address])

    assert done.exit_code == 0, done.output
    assert "Read 2 cards on 1 machine." in done.output
    assert Device.objects.filter(node__name="gpu1", node__cluster__engine="watched").count() == 2
    with pytest.raises(Invalid, match="lab is only watched, and takes no jobs"):
        submit_job(owner=owner, spec=parse_spec({"command": "true", "cluster": "lab"}))

    done = CliRunner().invoke(add, ["again", "--exporters", exporter.address])
    assert "gpu1: The cluster lab has the same cards" in done.output


@pytest.mark.parametrize(
    ("arguments", "refusal"),
    [
        ([], "Say where its GPUs are"),
        (["--ssh-user", "ann"], "Give hosts to read by ssh, exporters or a Prometheus."),
        (["--default", "--exporters", "ADDRESS"], "takes no jobs, so it cannot be the default"),
    ],
)
def test_the_command_refuses_what_cannot_work(db, exporter, arguments, refusal):
    arguments = [each.replace("ADDRESS", exporter.address) for each in arguments]
    assert refusal in CliRunner().invoke(add, ["lab", *arguments]).output
    assert not Cluster.objects.exists()


def test_beside_a_scheduler_sources_belong_to_its_cluster(db, exporter, monkeypatch):
    monkeypatch.setattr(connecting, "try_out", lambda config, before: config)
    with Exporter(lambda handler: handler.send_error(503)) as no_yarn:
        for arguments in (["--yarn", no_yarn.address], ["--ssh-user", "ann"]):
            CliRunner().invoke(add, ["lab", *arguments, "--exporters", exporter.address])

    (cluster,) = Cluster.objects.all()
    assert (cluster.engine, cluster.config["ssh_user"], len(exporter.asked)) == ("yarn", "ann", 2)


def test_the_help_lists_each_option_once():
    assert CliRunner().invoke(add, ["--help"]).output.count("--ssh HOST") == 1


def test_only_an_admin_can_give_addresses_in_the_form(client, admin, lead, exporter):
    path, form = "/settings/clusters/new/?engine=watched", {"name": "lab", "save": ""}
    client.force_login(lead)
    assert client.post(path, form | {"exporters": exporter.address}).status_code == 403

    client.force_login(admin)
    saved = client.post(path, form | {"exporters": exporter.address}, follow=True)
    assert "takes no jobs" in saved.text
    assert "Read 2 cards" in client.post(f"{saved.redirect_chain[0][0]}checks/").text


def test_everyone_sees_who_is_on_a_card_and_only_its_team_sees_what(fleet, owner, outsider, admin):
    stranger = person("stranger", "maps")
    cards = [card("A", 90, users=["ann", "bob"]), card("B", 90, 9000)]
    cluster = fleet.watch(one=host("gpu1", *cards, pods={"B": ["eyes/secret-model"]}))
    map_group(cluster, "eyes", Team.objects.get(name="vision"), by="admin")
    fleet.run(2)
    pages = ["/devices/", "/api/v1/devices/", device("B").get_absolute_url()]

    for viewer in (owner, admin, outsider, stranger):
        texts = [text_of(viewer, path) for path in pages]
        assert all(name in text for name in ("ann", "bob") for text in texts[:2])
        assert all("eyes" in text and "from outside" not in text for text in texts)
        assert {"secret-model" in text for text in texts} == {viewer in (owner, admin)}
    assert "takes no jobs" in text_of(stranger, "/devices/")
    assert device("A").get_absolute_url() in text_of(stranger, "/devices/?q=bob")


def test_a_silence_shows_since_when_and_admins_are_told_once(fleet, admin):
    add_channel(admin)
    many = [host(f"k{n}", card(f"K{n}")) for n in range(5)]
    fleet.watch(one=host("gpu1", card("A")), prometheus=many)
    fleet.says |= {"one": OFF}
    fleet.run(3)
    post_news()
    node = Node.objects.get(name="gpu1")

    for path in ("/devices/", node.get_absolute_url(), device("A").get_absolute_url()):
        assert ">May 4, 10:00</time>.</strong> one is off." in text_of(admin, path)
    assert '"silent_since":"2026-05-04T' in text_of(admin, "/api/v1/nodes/")

    fleet.says |= {"prometheus": OFF}
    fleet.run(3)
    post_news()
    titles = [each.title for each in Notification.objects.order_by("pk")]
    assert titles == ["Trouble with node lab/gpu1", "5 machines of lab are silent"]


def test_a_cards_holder_is_not_told_what_another_users_small_process_is(fleet, client):
    processes = (Process(1, "mine.py", 9000), Process(2, "theirs.py", 200))
    shared = Card("GPU-a", "T4", reading=Reading(90, 9200, processes=processes))
    client.force_login(person("ann"))
    fleet.watch(gpu1=[HostReading("gpu1", [shared], users={1: "ann", 2: "ben"})])
    fleet.run(1)

    shown = client.get(device("GPU-a").get_absolute_url()).text

    assert "mine.py" in shown and "theirs.py" not in shown
