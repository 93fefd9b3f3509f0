"""Scraping exporters, over real connections."""

import gzip
import ssl
import subprocess
import tracemalloc
from dataclasses import replace

import pytest

from devices.errors import Refused, Unreachable
from jobs.engines.config import BadSetting
from jobs.engines.sources import exporter, urls
from jobs.engines.sources.config import SourcesConfig
from tests.exporters import Exporter, dcgm, hanging, page
from tests.support import free_port, require

PAGE = page(dcgm("a", 0, use=90))


def source_at(typed):
    [source] = exporter.sources_of(SourcesConfig(exporters=typed), None)
    return source


def use_at(typed):
    return source_at(typed).read()[0].cards[0].reading.utilization


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("GPU1", ["http://gpu1:9400/metrics"]),
        ("gpu1:9835/; gpu1:9835/metrics,\n", ["http://gpu1:9835/metrics"]),
        ("https://gpu1/dcgm", ["https://gpu1/dcgm"]),
        ("http://g[08-09,12]:9400", [f"http://g{n}:9400/metrics" for n in ("08", "09", "12")]),
        ("# Ours\r\n'g{1..2}:9400', # new", [f"http://g{n}:9400/metrics" for n in (1, 2)]),
        ("[::1] g[1]", ["http://[::1]:9400/metrics", "http://g1:9400/metrics"]),
    ],
)
def test_exporters_are_given_as_people_type_them(typed, meant):
    assert list(map(str, urls.of_exporters(typed))) == meant


@pytest.mark.parametrize("field", ["exporters", "prometheus"])
@pytest.mark.parametrize(
    "typed", ["file:///x", "g:port", "g[1-", "g[1-9999]", "ann:hunter2@g", "ann:hunter2/@g:1"]
)
def test_a_bad_address_is_refused_without_its_password(field, typed):
    with pytest.raises(BadSetting) as refusal:
        SourcesConfig().changed({field: typed})
    assert list(refusal.value.problems) == [field]
    assert "hunter2" not in str(refusal.value)


def in_chunks(packed):
    """As Go's server sends all but the shortest pages."""
    body = b"%x\r\n%b\r\n0\r\n\r\n" % (len(packed), packed)
    return lambda handler: handler.reply(body, Content_Encoding="gzip", Transfer_Encoding="chunked")


def test_it_is_asked_directly_whatever_proxy_is_set(monkeypatch):
    with Exporter(in_chunks(gzip.compress(PAGE))) as server, Exporter(b"") as proxy:
        monkeypatch.setenv("http_proxy", f"http://{proxy.address}")
        monkeypatch.setenv("no_proxy", "")
        assert use_at(server.address) == 90
    assert ([path for path, _ in server.asked], proxy.asked) == (["/metrics"], [])


def dripping(start):
    def answer(handler):
        handler.wfile.write(start)
        while not handler.server.closing.wait(0.02):
            handler.wfile.write(b"#")

    return answer


@pytest.mark.parametrize(
    "answer", [hanging, dripping(b"HTTP/1.0 200 OK\r\nX: "), dripping(b"HTTP/1.0 200\n\n" + PAGE)]
)
def test_a_slow_answer_is_cut_off(answer, monkeypatch):
    monkeypatch.setattr(exporter, "SECONDS", 0.2)
    with Exporter(answer) as server, pytest.raises(Unreachable, match=r"did not answer in 0\.2 s"):
        use_at(server.address)


def endless(handler):
    handler.reply(PAGE)
    while True:
        handler.wfile.write(PAGE * 100)


def test_a_large_answer_is_cut_off_before_it_fills_the_memory():
    bomb = gzip.compress(bytes(2**20)) * 500
    for answer in (endless, in_chunks(bomb), lambda h: h.reply(bomb, Content_Encoding="gzip")):
        tracemalloc.start()
        with Exporter(answer) as server, pytest.raises(Unreachable, match="more than 4 MiB"):
            use_at(server.address)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 16 * 2**20


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (lambda handler: handler.wfile.write(b"SSH-2.0-OpenSSH\r\n"), "not HTTP"),
        (lambda handler: handler.reply(PAGE, Content_Length="9999"), "broke off"),
        (lambda handler: handler.reply(PAGE, Content_Encoding="gzip"), "not HTTP"),
        (lambda handler: handler.reply(status=503), "503 Service Unavailable"),
        (lambda handler: handler.reply(status=302, Location="/metrics"), "in a circle"),
    ],
)
def test_a_broken_answer_is_explained(answer, words):
    with Exporter(answer) as server, pytest.raises((Unreachable, Refused), match=words):
        use_at(server.address)


def test_one_that_is_off_is_explained():
    with pytest.raises(Unreachable, match="Connection refused"):
        use_at(f"127.0.0.1:{free_port()}")


def test_a_redirect_is_followed_only_on_the_same_server():
    def moved(handler):
        if handler.path == "/metrics":
            handler.reply(status=301, Location=place)
        else:
            handler.reply(PAGE)

    with Exporter(moved) as server, Exporter(PAGE) as other:
        place = "/new"
        assert use_at(server.address) == 90
        place = f"http://{other.address}/metrics"
        with pytest.raises(Refused, match=f"redirects to http://{other.address}"):
            use_at(server.address)
    assert not other.asked


def test_a_private_authority_is_trusted_only_when_given(tmp_path):
    require("openssl")
    making = "openssl req -x509 -newkey ed25519 -nodes -keyout key -out ca -subj /CN=a -addext"
    names = "subjectAltName=IP:127.0.0.1"
    subprocess.run([*making.split(), names], cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "ca", tmp_path / "key")
    with Exporter(PAGE, tls) as server:
        source = source_at(f"https://{server.address}")
        with pytest.raises(Unreachable, match=r"not trusted.*--metrics-ca-file"):
            source.read()
        with pytest.raises(Refused, match="none in PEM form"):
            replace(source, ca_file=str(tmp_path / "key")).read()
        assert replace(source, ca_file=str(tmp_path / "ca")).read()[0].host == "a"
