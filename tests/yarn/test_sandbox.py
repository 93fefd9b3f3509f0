import subprocess
import sys

import psutil
import pytest

from tests.sandboxing.ports import claimed_addresses
from tests.support import ROOT, wait_for
from tests.yarn.sandbox import Sandbox, SandboxError

HOLD_A_DAEMON = """
import os, pathlib, sys, time
from tests.sandboxing.daemon import Daemon
script = "(setsid sleep 600 & echo $!); echo $$; exec sleep 600"
daemon = Daemon(["/bin/sh", "-c", script], dict(os.environ), pathlib.Path(sys.argv[1]))
time.sleep(600)
"""


def test_missing_java_is_a_plain_error(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SandboxError, match="`java` is not on PATH"):
        Sandbox(tmp_path).start()


def test_folder_that_hadoop_cannot_quote_is_a_plain_error(tmp_path):
    with pytest.raises(SandboxError, match="no spaces"):
        Sandbox(tmp_path / "my cluster").start()


def test_a_port_is_kept_from_other_sandboxes_and_for_the_next_start(tmp_path):
    hosts, ours, theirs = {"web": "127.0.0.1"}, tmp_path / "ours", tmp_path / "theirs"
    with claimed_addresses(hosts, ours) as first:
        theirs.write_text(ours.read_text())
        with claimed_addresses(hosts, theirs) as other:
            assert other != first
    with claimed_addresses(hosts, ours) as again:
        assert again == first


def test_daemon_and_its_strays_die_with_a_killed_parent(tmp_path):
    log = tmp_path / "log"
    log.touch()
    with subprocess.Popen([sys.executable, "-c", HOLD_A_DAEMON, log], cwd=ROOT) as parent:
        try:
            wait_for(lambda: log.read_text().count("\n") == 2)
            pids = [int(pid) for pid in log.read_text().split()]
            assert all(map(psutil.pid_exists, pids))
        finally:
            parent.kill()

    wait_for(lambda: not any(map(psutil.pid_exists, pids)))


@pytest.mark.yarn
def test_folder_serves_one_sandbox_at_a_time(sandbox):
    with pytest.raises(SandboxError, match="already running"):
        Sandbox(sandbox.folder).start()


@pytest.mark.yarn
def test_daemons_listen_on_loopback_only(sandbox):
    daemons = [
        process
        for keeper in psutil.Process().children()
        if str(sandbox.folder) in str(keeper.cmdline())
        for process in keeper.children()
    ]
    hosts = {c.laddr.ip for p in daemons for c in p.net_connections() if c.status == "LISTEN"}

    assert hosts == {"127.0.0.1", "127.0.0.2", "127.0.0.3"}
