"""Reading a real Prometheus, which scrapes stand-in exporters as it would on Kubernetes."""

import json
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import requests

from devices.errors import Refused, Unreachable
from jobs.engines.sources import urls
from jobs.engines.sources.base import Answer
from jobs.engines.sources.config import SourcesConfig
from jobs.engines.sources.prometheus import Prometheus, checks
from tests.exporters import PASSWORD, USER, Exporter, as_pod, dcgm, page, prometheus, uuid_of
from tests.support import wait_for

BUSY = {"use": 90, "used": 4000, "pod": "train-0", "namespace": "vision"}
SMI = b"""nvidia_smi_gpu_info{uuid="0a-1b",name="NVIDIA T4",index="0"} 1
nvidia_smi_utilization_gpu_ratio{uuid="0a-1b"} 0.25
"""


def source_at(url, **settings):
    login = {"prometheus_user": USER, "prometheus_password": PASSWORD}
    config = SourcesConfig().changed({"prometheus": url, **login, **settings})
    return Prometheus(config.sealed(SourcesConfig(), str), str)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Its exporters' pods have names that give nothing away."""
    pages = {
        "a": page(
            dcgm("a", 0, **BUSY, Hostname="agent-a"),
            dcgm("a", 1, also={"XID_ERRORS": 79}, Hostname="agent-a"),
        ),
        "b": page(dcgm("b", 0, **BUSY), dcgm("b", 1)),
        "c": SMI,
        "d": page(dcgm("d", 0)),
    }
    down = {"job": "sent", "instance": "down:9400"}
    now = int(time.time())
    # As if sent by another Prometheus, which has not marked their end.
    past = [
        (now - 200, dcgm("old", 0)),
        (now - 20, [*dcgm("down", 0, **down), *dcgm("sent", 0, pod="dcgm-exporter-q2x4z")]),
        (now - 10, [("up", down, 0)]),
    ]
    with ExitStack() as stack:
        exporters = {name: stack.enter_context(Exporter(each)) for name, each in pages.items()}
        jobs = [as_pod(each, f"agent-{n}", f"node-{n}", job=n) for n, each in exporters.items()]
        jobs[1]["honor_labels"] = True
        jobs.append(
            {"job_name": "again", "static_configs": [{"targets": [exporters["b"].address]}]}
        )
        url = stack.enter_context(prometheus(tmp_path_factory.mktemp("prometheus"), jobs, past))

        def ask(query):
            reply = requests.get(f"{url}/api/v1/query", {"query": query}, auth=(USER, PASSWORD))
            return [each["metric"] for each in reply.json()["data"]["result"]]

        wait_for(lambda: len(ask("up == 1")) == len(jobs))
        hosts = {host.host: host for host in source_at(url).read() if host.host}
        yield SimpleNamespace(url=url, ask=ask, hosts=hosts, exporters=exporters)


def test_only_the_workload_is_a_holder_however_it_was_relabelled(site):
    pods = {(m.get("pod"), m.get("exported_pod")) for m in site.ask("DCGM_FI_DEV_GPU_UTIL")}
    assert {("agent-a", "train-0"), ("agent-a", None), ("train-0", None), ("agent-b", None)} < pods
    holders = {
        uuid: [(each.id, each.group) for each in own]
        for host in site.hosts.values()
        for uuid, own in host.holders.items()
    }
    assert holders == {uuid_of(name, 0): [("vision/train-0", "vision")] for name in "ab"}


def test_each_card_is_read_once_on_its_node(site):
    assert {
        name: [(c.reading.utilization, c.memory_mib, len(c.reading.faults)) for c in host.cards]
        for name, host in site.hosts.items()
    } == {
        "node-a": [(90, 81559, 0), (0, 81559, 1)],
        "node-b": [(90, 81559, 0), (0, 81559, 0)],
        "node-c": [(25, None, 0)],
        "node-d": [(0, 81559, 0)],
        "sent": [(0, 81559, 0)],
    }


def test_a_value_that_prometheus_only_repeats_is_no_reading(site):
    assert {"old", "down"} < {each["Hostname"] for each in site.ask("DCGM_FI_DEV_GPU_UTIL")}
    assert not {"old", "down"} & site.hosts.keys()


def test_labels_choose_a_part_and_a_dead_target_drops_out(site):
    source = source_at(f"{site.url}/graph?g0.expr=up", prometheus_labels='node=~".*-[cd]"')

    def read():
        return [(host.host, host.target) for host in source.read()]

    assert read() == [("node-c", "node-c"), ("node-d", "node-d")]
    site.exporters["d"].answer = lambda handler: handler.reply(status=500)
    wait_for(lambda: read() == [("node-c", "node-c"), ("", "node-d")])
    assert not site.hosts["sent"].target


def test_a_cluster_may_have_no_machines_now_and_the_check_says_so(site):
    source = source_at(site.url, prometheus_labels='node="z"')
    [finding] = checks(source.config, None, [Answer(source, source.read())])
    assert finding.level == "failure"
    assert 'no current series of dcgm-exporter or nvidia_gpu_exporter with node="z"' in finding.text


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"prometheus_password": "wrong"}, "401 Unauthorized. Give it a valid"),
        ({"prometheus_labels": 'node=~"("'}, "400 Bad Request. It says: .*error parsing regexp"),
    ],
)
def test_wrong_settings_are_explained(site, settings, words):
    with pytest.raises((Refused, Unreachable), match=words):
        source_at(site.url, **settings).read()


def test_a_wrong_address_is_explained(site):
    for url in (site.url.rpartition("/")[0], site.exporters["a"].address):
        with pytest.raises(Unreachable, match="not Prometheus's API"):
            source_at(url).read()


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("prom", "http://prom:9090"),
        ("https://Prom/", "https://prom"),
        ("prom:80/team/api/v1/query?query=up", "http://prom/team"),
    ],
)
def test_prometheus_is_given_as_people_type_it(typed, meant):
    assert str(urls.of_prometheus(typed)) == meant


def test_a_token_is_sent_as_a_bearers():
    with Exporter(json.dumps({"status": "success", "data": {"result": []}}).encode()) as server:
        source_at(server.address, prometheus_token="abc").read()
        assert {headers["Authorization"] for _, headers in server.asked} == {"Bearer abc"}
        assert max(len(path) for path, _ in server.asked) < 8000  # What proxies pass by default.
