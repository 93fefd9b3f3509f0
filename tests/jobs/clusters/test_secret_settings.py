"""A setting that is a secret, such as the token for Prometheus."""

import json
from base64 import b64encode

import pytest

from devices.models import Cluster
from jobs.clusters.asking import ask_all
from jobs.clusters.saving import store_settings
from tests.exporters import Exporter
from tests.jobs.clusters.test_saving import fields_of
from tests.jobs.test_audit import logged

SECRET = "hünter-2"


@pytest.fixture
def server(db):
    with Exporter(lambda handler: handler.reply(status=401)) as server:
        yield server


def sent_to(server):
    server.asked.clear()
    ask_all(Cluster.objects.get(name="lab"))
    return [headers["Authorization"] for _, headers in server.asked]


def is_told(*texts):
    """Also in the database."""
    stored = [*Cluster.objects.values_list("config", flat=True), *logged("cluster")]
    return any(SECRET in text for text in (*texts, json.dumps(stored, ensure_ascii=False)))


def test_the_command_reads_it_from_a_file_and_shows_it_nowhere(server, command, tmp_path, caplog):
    (file := tmp_path / "password").write_text(f"\ufeff{SECRET}\r\n")
    options = ["add", "lab", "--prometheus", server.address, "--prometheus-password-file"]

    mistaken, userless = command(*options, SECRET), command(*options, file)
    command(*options[:-1], "--prometheus-token-file", file)
    saved = command(*options, file, "--prometheus-user", "ann")

    assert "Give a text file that holds it" in mistaken.output
    assert "--prometheus-password-file: Give the user" in userless.output
    assert saved.output.count("401 Unauthorized") == 1
    assert sent_to(server) == [f"Basic {b64encode(f'ann:{SECRET}'.encode()).decode()}"]
    assert "password for Prometheus: given" in logged("cluster")[1][1]
    assert not is_told(mistaken.output, userless.output, saved.output, caplog.text)
    command("add", "lab", "--prometheus-password-file", "")
    assert sent_to(server) == [None]


def test_the_form_keeps_it_until_it_is_forgotten_or_the_address_changes(server, as_admin):
    typed = {"name": "lab", "prometheus": server.address, "prometheus_token": SECRET, "save": ""}
    as_admin.post("/settings/clusters/new/?engine=watched", typed)
    cluster, bearer = (
        Cluster.objects.get(name="lab"),
        [f"Bearer {SECRET}".encode().decode("latin1")],
    )

    def save(**changes):
        page = as_admin.get(address := f"/settings/clusters/{cluster.pk}/")
        assert cluster.config["prometheus_token"] not in page.text
        reply = as_admin.post(address, fields_of(page) | changes)
        assert not is_told(page.text, reply.text)
        return reply.status_code

    assert save(prometheus=f"http://{server.address}/", prometheus_user="ann") < 400
    assert save(prometheus_token=SECRET, prometheus_labels="oops") == 400
    assert sent_to(server) == bearer
    with Exporter(b"") as other:
        save(prometheus=other.address)
        assert sent_to(other) == [None]
        assert logged("cluster")[-1][1].endswith("token for Prometheus: removed")
        # As when another admin stored it at the same moment.
        store_settings(cluster, {"prometheus_token": cluster.config["prometheus_token"]})
        assert sent_to(other) == []
    save(prometheus=server.address, prometheus_token=SECRET)
    assert sent_to(server) == bearer
    save(forget_prometheus_token="on")
    assert sent_to(server) == [None]
