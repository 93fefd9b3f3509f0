import subprocess
import sys

import psutil
import pytest
import requests

from devices.errors import NotFound
from devices.yarn import ResourceManager, Submission, WebHdfs
from tests.support import ROOT, wait_for
from tests.yarn.sandbox import Sandbox, SandboxError

HOLD_A_DAEMON = """
import os, pathlib, sys, time
from tests.yarn.sandbox.daemon import Daemon
script = "(setsid sleep 600 & echo $!); echo $$; exec sleep 600"
daemon = Daemon(["/bin/sh", "-c", script], dict(os.environ), pathlib.Path(sys.argv[1]))
time.sleep(600)
"""


def start_sleeper(sandbox, yarn):
    """The id of an application whose only container sleeps, and that container's process id."""
    application_id = yarn.new_application()
    yarn.submit(Submission(application_id, "sleeper", "echo $$ > <LOG_DIR>/pid; exec sleep 600"))
    pattern = f"node-*/containers/{application_id}/*/pid"
    pid = wait_for(lambda: "".join(file.read_text() for file in sandbox.folder.glob(pattern)), 60)
    return application_id, int(pid)


def test_missing_java_is_a_plain_error(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SandboxError, match="`java` is not on PATH"):
        Sandbox(tmp_path).start()


def test_folder_that_hadoop_cannot_quote_is_a_plain_error(tmp_path):
    with pytest.raises(SandboxError, match="no spaces"):
        Sandbox(tmp_path / "my cluster").start()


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
def test_daemon_that_exits_is_named_with_its_last_words(sandbox, tmp_path):
    damaged = tmp_path / "master/data/dfs/name/current"
    damaged.mkdir(parents=True)
    (damaged / "VERSION").write_text("rubbish")

    with pytest.raises(SandboxError, match=r"(?s)namenode exited.*layoutVersion"):
        Sandbox(tmp_path).start()
    assert not [p for p in psutil.Process().children(True) if str(tmp_path) in str(p.cmdline())]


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


@pytest.mark.yarn
def test_file_can_be_appended_to(sandbox):
    hdfs = WebHdfs(sandbox.webhdfs_url, "carol")
    hdfs.create("/user/carol/log", b"one ")
    with requests.Session() as session:
        session.trust_env = False
        url = f"{sandbox.webhdfs_url}/webhdfs/v1/user/carol/log?op=APPEND&user.name=carol"
        session.post(url, b"two", headers={"X-XSRF-Header": ""}, timeout=30).raise_for_status()

    assert hdfs.read("/user/carol/log") == b"one two"


@pytest.mark.yarn
def test_restarted_resource_manager_forgets_applications(sandbox):
    yarn = ResourceManager(sandbox.resource_manager_url, "carol")
    application_id, pid = start_sleeper(sandbox, yarn)

    sandbox.restart_resource_manager()

    with pytest.raises(NotFound, match=application_id):
        yarn.application(application_id)
    assert sorted(node.labels for node in yarn.nodes()) == [(), ("fast",)]
    wait_for(lambda: not psutil.pid_exists(pid))


@pytest.mark.yarn
def test_stop_leaves_nothing_running_and_a_new_start_keeps_files_and_ports(sandbox):
    yarn = ResourceManager(sandbox.resource_manager_url, "carol")
    hdfs = WebHdfs(sandbox.webhdfs_url, "carol")
    hdfs.create("/user/carol/kept", b"still here")
    _, pid = start_sleeper(sandbox, yarn)
    sandbox.kill_node(0)
    outlived_its_node_manager = psutil.pid_exists(pid)

    sandbox.stop()
    outlived_the_sandbox = psutil.pid_exists(pid)
    sandbox.start()

    assert (outlived_its_node_manager, outlived_the_sandbox) == (True, False)
    assert hdfs.read("/user/carol/kept") == b"still here"
    assert [node.state for node in yarn.nodes()] == ["RUNNING", "RUNNING"]
