"""What exporters and Prometheus answer, and their addresses."""

import json
from contextlib import suppress
from dataclasses import asdict
from unittest.mock import patch

from hypothesis import given

from devices.errors import Unreachable
from jobs.engines.config import BadSetting
from jobs.engines.sources import exporter, prometheus, web
from jobs.engines.sources.config import SourcesConfig
from tests.exporters import dcgm, page
from tests.fuzz.damage import damaged_bytes, damaged_text, damaged_tree
from tests.fuzz.effort import fuzzing

CONFIG = SourcesConfig(exporters="gpu1", prometheus="prom")
SMI = {"uuid": "0a", "gpu_instance_id": "1", "pid": "7", "xid": "79", "profile": "1c.3g.71gb"}
SAMPLES = [
    dcgm("a", 0, 50, 9, {"ECC_DBE_VOL_TOTAL": 1}, pod="p", namespace="n", instance="a:1"),
    dcgm("a", 0, GPU_I_ID="1", GPU_I_PROFILE="3g.40gb", hpc_job="7")[:3],
    [
        (f"nvidia_smi_{name}", SMI, 1)
        for name in ("mig_info", "compute_apps", "compute_app_info", "xid_errors_total")
    ],
]
REPLIES = [
    {
        "status": "success",
        "data": {
            "result": [
                {"metric": {"__name__": name, **labels}, "value": [1.7e9, str(value)]}
                for name, labels, value in [*series[:3], ("up", {"instance": "a:1"}, 1)]
            ]
        },
    }
    for series in SAMPLES
]


def assert_storable(hosts):
    for host in hosts:
        text = json.dumps(asdict(host), allow_nan=False, ensure_ascii=False).encode()
        assert b"\\u0000" not in text
        assert 0 < len(host.host) < 256
        assert len({card.uuid for card in host.cards}) == len(host.cards)
        for card in host.cards:
            assert len(card.uuid) <= 100 and len(card.model) <= 200 and 0 < card.share <= 1
            assert 0 <= (card.reading.utilization or 0) <= 100


@fuzzing(150)
@given(damaged_bytes(*map(page, SAMPLES)))
def test_an_exporters_page(body):
    with suppress(Unreachable):
        assert_storable(exporter.sources_of(CONFIG, None)[0].hosts_in(body))


@fuzzing(150)
@given(damaged_tree(*REPLIES))
def test_prometheuss_reply(reply):
    answer = web.Page(200, json.dumps(reply).encode())
    with suppress(Unreachable), patch.object(web.Client, "get", return_value=answer):
        assert_storable(prometheus.Prometheus(CONFIG, str).read())


@fuzzing(100)
@given(damaged_text("http://gpu[01-03,7]:9400/metrics, [::1]:9835", "https://prom/x/graph?a=b"))
def test_typed_addresses(typed):
    for field in ("exporters", "prometheus"):
        with suppress(BadSetting):
            config = SourcesConfig().changed({field: typed})
            assert config.changed({}) == config
            assert all(each.host for each in exporter.sources_of(config, None))
