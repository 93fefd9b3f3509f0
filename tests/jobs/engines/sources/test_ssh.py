import getpass
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from devices.errors import Denied, Unreachable
from jobs.engines.sources import ssh, ssh_command, ssh_connection
from jobs.engines.sources.base import Answer
from jobs.engines.sources.config import SourcesConfig
from jobs.engines.ssh import Client, tidy_hosts
from tests.devices.plugins.stand_ins import (
    LOST,
    gpu,
    listing,
    mig_device,
    process,
    report,
    sliced_gpu,
)
from tests.exporters import uuid_of
from tests.sshd import ssh_hosts, ssh_sources
from tests.support import shared_data, wait_for

ME = getpass.getuser()


@pytest.fixture
def client(tmp_path):
    # Longer than a socket's path may be, with what ssh's options treat specially.
    return Client(tmp_path / ("state 100%h " * 12).strip() / "keys" / "ssh")


@pytest.fixture
def hosts(tmp_path, client):
    with ssh_hosts(tmp_path, 2) as hosts:
        hosts.admit(client.folder.parents[1])
        yield hosts


@pytest.fixture
def smi(hosts):
    (tool := hosts[0].tool("nvidia-smi")).says("-x -q", report(gpu()))
    return tool


@pytest.fixture
def source(client, hosts):
    return ssh_sources(client, hosts.addresses)[0]


def read(source):
    [reading] = source.read()
    return reading


@pytest.mark.parametrize(
    "typed",
    [
        "gpu01,gpu02,ann@gpu03:2222",
        "GPU[01-02] ann@gpu03:2222 gpu01:22",
        "\ufeff# the lab\r\ngpu{01..02};\r\n\r\nssh ann@gpu03:2222  # new\r\n",
        "gpu[01, 02], ssh://ann@gpu03:2222/",
    ],
)
def test_hosts_are_taken_as_people_write_them(typed, client):
    sources = ssh_sources(client, typed, "lab")
    assert [(each.host, each.address) for each in sources] == [
        ("gpu01", "lab@gpu01"),
        ("gpu02", "lab@gpu02"),
        ("gpu03", "ann@gpu03:2222"),
    ]
    assert not client.folder.exists()


def test_machines_behind_one_address_are_told_apart_by_their_ports(client):
    sources = ssh_sources(client, "gate:220[1-2] [fd00::1]:22")
    assert [each.host for each in sources] == ["gate:2201", "gate:2202", "fd00::1"]


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("-oProxyCommand=true", "not of the form"),
        ("ssh -p 2222 gpu01", "-p is not of the form"),
        ("-l@gpu01", "not of the form"),
        ("gpu$(id)", "not of the form"),
        ("gpu01:65536", "not of the form"),
        ("gpu[01-12", "no partner"),
        ("gpu[1-999999999][1-999999999]", "more than 500 hosts"),
        pytest.param("gpu01 " * 100_000, "characters", id="long"),
    ],
)
def test_what_is_no_list_of_hosts_is_refused_with_its_cause(typed, cause):
    with pytest.raises(ValueError, match=cause):
        tidy_hosts(typed)


def test_polls_share_one_login_and_tell_cards_slices_and_users(hosts, smi, source):
    (hosts[0].home / "banner").write_text("Authorised use only.\n")
    (hosts[0].home / ".bashrc").write_text(
        "echo '<nvidia_smi_log>'; printf 'quota' >&2; printf %\n"
    )
    name = "train\ngpuyard-ready\n end\n"
    smi.says("-x -q", report(gpu(processes=process(os.getpid(), name) + process(2**22 + 1, "x"))))
    reading = read(source)
    assert (reading.host, reading.problem) == (hosts[0].name, "")
    assert [(c.uuid, c.minor, c.reading.utilization) for c in reading.cards] == [("GPU-0", 0, 7)]
    assert reading.users == {os.getpid(): ME}

    long_name = "someone.with.a.long.name@directory.example.org"
    hosts[0].tool("getent").says("*", f"{long_name}:hash:{os.getuid()}:0::/:/bin/sh\n")
    assert read(source).users == {os.getpid(): long_name}

    smi.says("-x -q", report(sliced_gpu([mig_device(0), mig_device(1)])))
    smi.says("-L", listing("3g.40gb", "1g.10gb"))
    cards = [(card.uuid, card.parent) for card in read(source).cards]
    assert cards == [("GPU-0", ""), ("MIG-0", "GPU-0"), ("MIG-1", "GPU-0")]

    smi.says("-x -q", LOST, 255)
    smi.says("-x -q -i 0", LOST, 15)
    smi.says("-x -q -i 1", report(gpu(1)))
    assert [card.uuid for card in read(source).cards] == ["GPU-1"]

    for rubbish, code, why in [(os.urandom(5000), 0, "no whole report"), ("No driver", 9, "No dr")]:
        smi.says("-x -q", rubbish, code)
        smi.says("-x -q -i 0", rubbish, code)
        reading = read(source)
        assert not reading.cards
        assert why in reading.problem
        assert reading.problem.isprintable()
    assert hosts.logins == 1


def test_amd_s_cards_are_read_by_either_tool(hosts, source):
    assert "no nvidia-smi, amd-smi or rocm-smi" in read(source).problem
    desktop = shared_data("amd/rocm-smi_telegraf_rx6700xt_rocm612.json").read_bytes()
    hosts[0].tool("rocm-smi").says("*--json", desktop)
    hosts[0].tool("nvidia-smi").says("*", "No driver", 9)
    [card] = (reading := read(source)).cards
    assert (card.uuid, reading.problem) == (f"AMD-0000:07:00.0@{hosts[0].name}", "")

    amd_smi = hosts[0].tool("amd-smi")
    amd_smi.says("static --json", shared_data("amd/amd-smi_static_mi210.json").read_bytes())
    amd_smi.says("metric --json", json.dumps([{"gpu": 0, "usage": {"gfx_activity": 80}}]))
    running = [{"gpu": 0, "process_list": [{"process_info": {"pid": os.getpid()}}]}]
    amd_smi.says("process --json", json.dumps(running))
    [card] = (reading := read(source)).cards
    assert (card.model, card.reading.utilization) == ("AMD Instinct MI210", 80)
    assert reading.users == {os.getpid(): ME}
    assert "No driver" in reading.why_unread(uuid_of("a", 0))
    assert not any(map(reading.why_unread, [card.uuid, "AMD-0@a", "GPU-00000000000000ff"]))


def answer_of(runs):
    parts = (f"M run {line}\n{output}\nM exit 0 \n" for line, output in runs.items())
    return ssh_command.Transcript("".join(parts).encode(), b"M")


def test_the_longest_rubbish_is_only_a_problem():
    half = ssh_connection.MOST_BYTES // 32
    runs = {"nvidia-smi -x -q": "<nvidia_smi_log>" * half, "amd-smi static --json": "\n" * half}
    cards, problems = answer_of(runs).cards("a")
    assert (cards, len(problems)) == ([], 2)


def test_an_amd_card_has_the_id_that_its_kernel_driver_gives():
    static = [{"gpu": 0, "asic": {"asic_serial": "0x1"}, "bus": {"bdf": "0000:0C:00.0"}}]
    answer = answer_of(
        {
            "amd-smi static --json": json.dumps(static),
            "amd-smi metric --json": '[{"gpu": 0}]',
            "grep -HE": "0:drm_render_minor 0\n1:drm_render_minor 129\n1:unique_id 255\n",
            "ls -d": "/sys/bus/pci/devices/0000:0c:00.0/drm/renderD129\n",
        }
    )
    assert [(c.uuid, c.minor) for c in answer.cards("a")[0]] == [("GPU-00000000000000ff", 129)]


def test_a_rootless_container_s_processes_are_its_owner_s():
    answer = answer_of(
        {
            "ps -e": "   10 100001\n   11 165600\n   12 4000\n",
            "getent passwd": "cy:100001\n",
            "cat /etc/subuid": "ann:100000:65536\nbo:165536:65536\n",
        }
    )
    users = answer.users([10, 11, 12, 13])
    assert users == {10: "cy", 11: "bo", 12: "4000"}
    assert not answer.sees_all_processes


def test_the_printed_line_lets_the_key_read_and_do_nothing_else(client, hosts, smi, source):
    def findings(problem=""):
        answers = [Answer(each, problem=problem) for each in ssh_sources(client, hosts.addresses)]
        config = SourcesConfig(ssh_hosts=hosts.addresses)
        return list(ssh.checks(config, SimpleNamespace(ssh=client), answers))

    for host in hosts:
        host.authorize("")
    with pytest.raises(Denied, match="does not accept the portal's key"):
        read(source)
    key, keys = findings("Refused.")
    listed = subprocess.check_output(["ssh-keygen", "-lf", hosts.folder / "host_key"], text=True)
    assert f"127.0.0.2 ED25519 {listed.split()[1]}" in keys.text

    # One account may also have the line that runs jobs.
    hosts[0].authorize(f"{client.authorized_line('echo jobs')}\n{key.to_copy}")
    hosts[1].authorize(source.client.public_key())
    assert read(source).cards
    too_open, _, _ = findings()
    assert (too_open.level, too_open.subject) == ("warning", "127.0.0.3")

    other = source.client.command(source.target, "touch $HOME/made")
    said = subprocess.run(other, input=b"$(touch $HOME/made) /*\n", capture_output=True).stdout
    assert b"$(touch $HOME/made) /* end" in said
    assert not (hosts[0].home / "made").exists()
    assert f"\n{ME}:{os.getuid()}\n".encode() in said  # With no more of its entry.
    assert {
        p.stat().st_mode & 0o77 for p in client.folder.iterdir() if p != client.known_hosts
    } == {0}


def test_a_changed_host_key_is_refused_until_the_cure_is_applied(hosts, smi, source):
    read(source)
    hosts.stop()
    with pytest.raises(Unreachable, match="cannot be reached by ssh"):
        read(source)
    (hosts.folder / "host_key").unlink()
    hosts.start()
    with pytest.raises(Unreachable, match="has changed to SHA256:") as refusal:
        read(source)
    subprocess.run(shlex.split(re.search("`(.*)`", str(refusal.value))[1]), check=True)
    assert read(source).cards


@pytest.mark.parametrize(
    ("login_script", "why"),
    [
        ("yes", "cut off at 8 MiB"),
        ("while echo; do sleep 0.1; done", "no whole answer in 1 seconds"),
        ("echo This account is not available.; exit 1", "It said: This account is not available."),
    ],
)
def test_a_host_that_never_answers_is_cut_off(hosts, source, monkeypatch, login_script, why):
    if "seconds" in why:
        monkeypatch.setattr(ssh_connection, "SECONDS", 1)
    (hosts[0].home / ".bashrc").write_text(login_script)
    with pytest.raises(Unreachable, match=why):
        read(source)
    commands = [each.as_dict(["cmdline"], [])["cmdline"] for each in psutil.Process().children()]
    assert not [command for command in commands if hosts[0].name in command]
    wait_for(lambda: not hosts.processes())


def test_a_hung_tool_is_ended_and_a_stuck_one_is_not_joined(
    client, hosts, smi, source, monkeypatch
):
    monkeypatch.setattr(ssh_command, "TOOL_SECONDS", 1)
    hosts.admit(client.folder.parents[1])
    smi.hangs("-x -q")
    assert read(source).problem == "nvidia-smi gave no answer in 1 seconds."

    started = hosts[0].home / "started"
    smi.path.write_text(f"#!/bin/sh\ntrap '' TERM; echo $$ >> {started}; exec sleep 60\n")
    try:
        with monkeypatch.context() as patch, pytest.raises(Unreachable, match="no whole answer"):
            patch.setattr(ssh_connection, "SECONDS", 1)
            read(source)
        stuck = psutil.Process(int(wait_for(lambda: started.exists() and started.read_text())))
        wait_for(lambda: time.time() - stuck.create_time() > 3.1)  # Its age is in whole seconds.
        with pytest.raises(Unreachable, match="nvidia-smi is stuck"):
            read(source)
    finally:
        pids = started.read_text().split()
        smi.says("-x -q", report(gpu()))
        for pid in pids:
            os.kill(int(pid), signal.SIGKILL)
    assert len(pids) == 1
    wait_for(lambda: not stuck.is_running())
    wait_for(lambda: read(source).cards)


def test_a_connection_ends_when_unused_and_when_the_portal_is_killed(
    client, hosts, smi, source, monkeypatch
):
    monkeypatch.setattr(ssh_connection, "IDLE_SECONDS", 0.2)
    monkeypatch.setattr(ssh_connection, "kept", ssh_connection.Connections())
    read(source)
    wait_for(lambda: not hosts.processes())

    program = """
import os, pathlib, sys
from jobs.engines.sources.ssh import Address, Client, SshSource
client, address = Client(pathlib.Path(sys.argv[1]), "readings"), Address.parse(sys.argv[2])
print(len(SshSource(client, address, "").read()), flush=True)
os.kill(os.getpid(), 9)
"""
    command = [sys.executable, "-c", program, client.folder, source.address]
    assert subprocess.run(command, stdout=subprocess.PIPE).stdout == b"1\n"
    wait_for(lambda: not hosts.processes())


def test_every_command_that_admins_have_pasted_is_still_understood(hosts, smi, source):
    """When the command changes, add it to the file. Never take one out."""
    released = Path(__file__).with_name("released_commands.txt").read_text().splitlines()
    assert ssh_command.command() in released
    smi.says("-x -q", report(gpu(processes=process(os.getpid(), "train"))))
    for command in released:
        assert not set(command.removeprefix("exec sh -c '")[:-1]) & set("'\\!")
        hosts[0].authorize(source.client.authorized_line(command))
        ssh_connection.kept.close()
        assert read(source).users == {os.getpid(): ME}
