"""A machine, a cluster, and the five kinds of people whom every permission has to tell apart."""

import os
import shutil

import pytest
from django.contrib.auth.models import User
from django.contrib.contenttypes.management import create_contenttypes
from django.db import connection
from django.db.models.signals import post_migrate

from devices.inventory import poll_local
from jobs.models import Membership, Team
from tests.prepared import DATABASE, prepared_state
from tests.slurm.sandbox import Sandbox as Slurm
from tests.slurm.sandbox.starting import missing_programs
from tests.support import require, unavailable
from tests.yarn.sandbox import Sandbox
from tests.yarn.sandbox.realm import missing_for_kerberos


def person(name, team=None, *, lead=False, admin=False):
    user = User.objects.create_user(name, is_superuser=admin)
    if team:
        team, _ = Team.objects.get_or_create(name=team)
        Membership.objects.create(user=user, team=team, is_lead=lead)
    return user


def delete_rows(operations, style, tables, **options):
    """TRUNCATE makes new files for every table and index, which is slow however empty they are."""
    return [f"DELETE FROM {operations.quote_name(table)}" for table in tables]


@pytest.fixture(scope="session")
def django_db_setup(request):
    """On SQLite, a copy of the prepared database. On PostgreSQL, pytest-django's own."""
    if connection.vendor == "sqlite":
        connection.close()
        shutil.copy(prepared_state() / DATABASE, connection.settings_dict["NAME"])
    else:
        request.getfixturevalue("django_db_setup")
        type(connection.ops).sql_flush = delete_rows
    # Or each test that commits would end by making them anew. Nothing here uses them.
    post_migrate.disconnect(dispatch_uid="django.contrib.auth.management.create_permissions")
    post_migrate.disconnect(create_contenttypes)


@pytest.fixture(scope="session")
def slow():
    """A costly fixture asks for this one, which marks all of its tests `slow`."""


@pytest.fixture
def machine(db):
    """The local cluster, with the CPUs, memory and simulated GPUs of `tests.settings`."""
    poll_local()


@pytest.fixture(scope="session")
def sandbox(tmp_path_factory, until_group_ends):
    require("java", "javac", "mvn")
    scheduler = os.environ.get("SANDBOX_SCHEDULER", "capacity")
    return until_group_ends(Sandbox(tmp_path_factory.mktemp("sandbox"), scheduler=scheduler))


@pytest.fixture(scope="session")
def secured_sandbox(tmp_path_factory, until_group_ends):
    require("java", "javac", "mvn")
    if missing := missing_for_kerberos():
        unavailable(missing)
    return until_group_ends(Sandbox(tmp_path_factory.mktemp("secured"), secure=True, paired=True))


@pytest.fixture(scope="session")
def slurm(tmp_path_factory, until_group_ends):
    if folder := os.environ.get("SANDBOX_SLURM"):
        return Slurm.attach(folder)
    if missing := missing_programs():
        unavailable(missing)
    if os.geteuid() != 0:
        unavailable("the Slurm sandbox needs root")
    return until_group_ends(Slurm(tmp_path_factory.mktemp("slurm")))


@pytest.fixture
def owner(db):
    return person("owner", "vision")


@pytest.fixture
def teammate(db):
    return person("teammate", "vision")


@pytest.fixture
def lead(db):
    return person("lead", "vision", lead=True)


@pytest.fixture
def outsider(db):
    return person("outsider", "speech", lead=True)


@pytest.fixture
def admin(db):
    return person("admin", admin=True)
