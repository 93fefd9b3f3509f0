import ast
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.support import ROOT
from tests.upgrade.releases import RELEASES

APPS = ("devices", "jobs", "portal")
DATABASE = "gpuyard.sqlite3"
# The first release made its index of jobs' names outside its migrations.
SCHEMA = """
SELECT name, sql FROM sqlite_master WHERE name NOT LIKE 'jobs_job_names%' AND type != 'trigger'
"""
MIGRATE = """
import sys, django
django.setup()
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
MigrationExecutor(connection).migrate([tuple(each.split(".")) for each in sys.argv[1:]])
"""


def rows(folder, query):
    with closing(sqlite3.connect(folder / DATABASE)) as database:
        return database.execute(query).fetchall()


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_released_migrations_still_make_the_schema_that_the_release_had(release, tmp_path):
    released, today = tmp_path / "released", tmp_path / "today"
    released.mkdir()
    unpack = ["tar", "-xf", release / "state.tar.xz", "--wildcards", f"{DATABASE}*"]
    subprocess.run(unpack, cwd=released, check=True)
    applied = rows(released, "SELECT app || '.' || name FROM django_migrations ORDER BY id")
    variables = {"GPUYARD_HOME": str(today), "DJANGO_SETTINGS_MODULE": "portal.settings"}

    command = [sys.executable, "-c", MIGRATE, *(name for (name,) in applied)]
    subprocess.run(command, env={"PATH": os.environ["PATH"], **variables}, cwd=ROOT, check=True)

    assert "jobs_job" in (schema := dict(rows(released, SCHEMA)))
    assert dict(rows(today, SCHEMA)) == schema


def test_migrations_do_not_depend_on_code_that_may_change():
    def imported(path):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module

    paths = [path for app in APPS for path in ROOT.glob(f"{app}/migrations/0*.py")]
    ours = {name for path in paths for name in imported(path) if name.split(".")[0] in APPS}

    # The last two are for `hide_logins`, which says why, and which test_logins.py runs.
    assert ours == {"jobs.models.triggers", "jobs.files.logins", "jobs.submission.job_templates"}
