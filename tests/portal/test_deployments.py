"""`gpuyard up` with other brokers, databases and addresses, and as the demo."""

import os
import subprocess
import uuid
from contextlib import closing
from urllib.parse import urlsplit

import psycopg
import pytest
import redis
import requests

from tests.running_portal import PASSWORD, Portal
from tests.support import free_port, require

PUBLIC_URL = "https://gpus.example.org"


@pytest.fixture
def outside_redis(tmp_path):
    require("redis-server")
    port = free_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        assert any("ready to accept connections" in line.lower() for line in server.stdout)
        yield f"redis://127.0.0.1:{port}/3"
        server.terminate()


@pytest.fixture
def outside_database(tmp_path):
    """On the PostgreSQL server of TEST_DATABASE_URL where there is one, or else a SQLite file."""
    if not (server := os.environ.get("TEST_DATABASE_URL")):
        yield f"sqlite:///{tmp_path}/elsewhere.sqlite3"
        return
    name = f"gpuyard_{uuid.uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        yield urlsplit(server)._replace(path=f"/{name}").geturl()
        connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.mark.database
def test_jobs_run_on_an_outside_database_and_redis(tmp_path, outside_database, outside_redis):
    settings = {"DATABASE_URL": outside_database, "REDIS_URL": outside_redis}
    with Portal(tmp_path, GPUYARD_SIMULATED_GPUS="2", **settings) as portal:
        ada = portal.add_user("ada")
        jobs = [ada.submit("true", resources={"gpus": 1}) for _ in range(8)]
        assert [ada.wait(job)["state"] for job in jobs] == ["succeeded"] * 8
        assert ada.get("usage/").json()["rows"][0]["key"] == "ada"
        assert not portal.service("redis-server")
    assert not (portal.home / "gpuyard.sqlite3").exists()
    assert not [log for log in portal.home.glob("logs/*") if "Traceback" in log.read_text()]
    with closing(redis.from_url(outside_redis)) as client:
        assert client.info("commandstats")["cmdstat_lpush"]["calls"] > len(jobs)


def test_behind_a_proxy_forms_work_at_the_public_address(tmp_path):
    # The folder's path is also too long for a Unix socket's.
    with Portal(tmp_path / ("deep" * 30), GPUYARD_PUBLIC_URL=f"{PUBLIC_URL}/") as portal:
        assert f"{PUBLIC_URL}/join/" in portal.output
        page = portal.url + urlsplit(portal.first_link).path
        proxied = {"Host": "gpus.example.org", "X-Forwarded-Proto": "https", "Origin": PUBLIC_URL}
        secret = requests.get(page, headers=proxied).cookies["gpuyard_csrf"]
        fields = {"username": "ada", "password1": PASSWORD, "password2": PASSWORD}
        answer = requests.post(
            page,
            fields | {"csrfmiddlewaretoken": secret},
            headers=proxied | {"Cookie": f"gpuyard_csrf={secret}"},
            allow_redirects=False,
        )
    assert answer.status_code == 302
    assert {cookie.name: cookie.secure for cookie in answer.cookies}["gpuyard_session"]


def test_the_demo_has_a_fleet_runs_real_jobs_and_keeps_its_folder_to_itself(tmp_path):
    with Portal(tmp_path, "--demo") as portal:
        admin = portal.add_user("admin", "--admin")
        devices = admin.get("devices/").json()["results"]
        assert len(devices) > 20 and all(device["simulated"] for device in devices)
        assert admin.succeed("echo real", resources={"gpus": 1}) == "real\n"
    done = portal.run("up", "--bind", portal.port, check=False)
    assert done.returncode == 1
    assert "holds the demo's simulated history" in done.stderr
