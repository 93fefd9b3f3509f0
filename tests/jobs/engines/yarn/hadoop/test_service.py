"""How the clients treat addresses that are dead, on standby or not Hadoop at all."""

import json
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from devices.errors import Refused, Unreachable
from jobs.engines.yarn.hadoop import ResourceManager, WebHdfs, transport
from tests.support import free_port

NO_NODES = '{"nodes": {}}'


@pytest.fixture
def serve():
    """Starts a server with one fixed reply. Gives its URL and the headers it has been sent."""
    servers = []

    def start(body, status=200, headers=None):
        received = []

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def handle(self):
                with suppress(ConnectionError):  # From a client that read no further.
                    super().handle()

            def do_GET(self):
                self.headers.connection = self.connection
                received.append(self.headers)
                self.send_response(status)
                for name, value in (headers or {}).items():
                    self.send_header(name, value)
                self.send_header("Content-Length", str(len(body.encode())))
                self.end_headers()
                self.wfile.write(body.encode())

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        servers.append(server)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        return f"http://127.0.0.1:{server.server_port}", received

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def remote_exception(name):
    return json.dumps({"RemoteException": {"exception": name, "message": "Why.\n\tat trace"}})


@pytest.mark.parametrize(
    "reply",
    [
        ("Can not find any active RM.", 307, {"Refresh": "3"}),
        ("Can not find any active RM.", 200, {"Refresh": "3"}),
        (remote_exception("StandbyException"), 403),
        ("<html>Bad gateway</html>", 502),
        ("<html>Sign in</html>", 200),
        ('{"unexpected": 1}', 200),
    ],
)
def test_useless_address_is_passed_over_and_then_tried_last(serve, reply):
    useless, received = serve(*reply)
    yarn = ResourceManager([useless, serve(NO_NODES)[0]], "ann")

    assert yarn.nodes() == yarn.nodes() == []
    assert len(received) == 1


def test_redirect_to_an_unlisted_address_is_not_followed(serve):
    elsewhere, received = serve(NO_NODES)
    standby, _ = serve("This is standby RM.", 307, {"Location": elsewhere})

    with pytest.raises(Unreachable, match=f"is on standby for {elsewhere[7:]}"):
        ResourceManager([standby], "ann").nodes()
    assert received == []


def test_version_comes_from_the_active_resource_manager(serve):
    urls = [
        serve(json.dumps({"clusterInfo": {"haState": ha, "hadoopVersion": ha}}))[0]
        for ha in ("STANDBY", "ACTIVE")
    ]

    assert ResourceManager(urls, "ann").version() == "ACTIVE"


def test_every_failed_address_is_named():
    dead = f"127.0.0.1:{free_port()}"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        silent = f"127.0.0.1:{listener.getsockname()[1]}"
        with pytest.raises(Unreachable, match=f"{dead} cannot be reached.*{silent} did not answer"):
            ResourceManager([f"http://{dead}", f"http://{silent}"], "ann", timeout=0.2).nodes()


def test_refusal_is_one_sentence_and_is_not_tried_elsewhere(serve):
    refusing, _ = serve(remote_exception("AccessControlException"), 403)
    other, received = serve("{}")

    with pytest.raises(Refused, match=r"^The NameNode at [\d.:]+ refused: Why\.$"):
        WebHdfs([refusing, other], "ann").status("/")
    assert received == []


def test_listing_with_an_unreadable_entry_is_no_answer(serve):
    url, _ = serve('{"FileStatuses": {"FileStatus": [{"pathSuffix": "a"}]}}')

    with pytest.raises(Unreachable, match="cannot read"):
        WebHdfs(url, "ann").list("/")


def test_address_without_a_scheme_is_refused():
    with pytest.raises(Refused, match="not a usable address"):
        ResourceManager("127.0.0.1", "ann").nodes()


def test_requests_carry_no_cookie_and_take_no_proxy(serve, monkeypatch):
    proxy, proxied = serve(NO_NODES)
    monkeypatch.setenv("http_proxy", proxy)
    monkeypatch.setenv("no_proxy", "")
    url, received = serve(NO_NODES, headers={"Set-Cookie": "hadoop.auth=ann"})
    yarn = ResourceManager(url, "ann")
    yarn.nodes()
    yarn.nodes()

    assert proxied == []
    assert [(sent["Cookie"], sent["X-XSRF-Header"]) for sent in received] == [(None, "gpuyard")] * 2


def test_a_connection_serves_anyone_until_it_is_old_or_the_daemon_closes_it(serve, monkeypatch):
    url, received = serve(NO_NODES, headers={"Set-Cookie": "hadoop.auth=ann"})

    def connection_at(seconds, user):
        monkeypatch.setattr(transport, "time", SimpleNamespace(monotonic=lambda: seconds))
        assert ResourceManager(url, user).nodes() == []
        assert received[-1]["Cookie"] is None
        return received[-1].connection

    first = connection_at(0, "ann")
    assert connection_at(1, "bob") is first
    first.shutdown(socket.SHUT_RDWR)
    second = connection_at(2, "ann")
    assert len({first, second, connection_at(2 + transport.REUSE_SECONDS, "ann")}) == 3
