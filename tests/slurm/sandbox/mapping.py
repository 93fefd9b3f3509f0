"""Does an admin's chores for `scripts/run --slurm`.

It maps those who cannot run as their own name, such as `root` or `josé`, and lets the nodes see the
portal's environments and server folders.
"""

import time
from contextlib import suppress
from pathlib import Path

from jobs.machine.environments import interpreter_folders
from portal.cli.site import site

from . import Sandbox, SandboxError
from .add_account import PORTAL
from .configuration import SYSTEM_ACCOUNTS


def _listed_folders() -> set[str]:
    from jobs.models import Environment, ServerFolder

    folders = set(ServerFolder.objects.values_list("path", flat=True))
    for path in Environment.objects.values_list("path", flat=True):
        with suppress(OSError):
            folders |= {path, *interpreter_folders(Path(path))}
    return folders


def main() -> None:
    from django.conf import settings
    from django.db import DatabaseError

    from devices.models import Cluster
    from jobs.clusters.accounts import account_of, map_user
    from jobs.errors import Invalid
    from jobs.people.access import persons

    newest, shared = 0, set[str]()
    while True:
        with suppress(DatabaseError, Cluster.DoesNotExist):  # Until the cluster has been added.
            for person in persons().filter(pk__gt=newest).order_by("pk"):
                cluster = Cluster.objects.get(name="slurm")
                try:
                    is_usable = account_of(person, cluster) not in (PORTAL, *SYSTEM_ACCOUNTS)
                except Invalid:
                    is_usable = False
                if not is_usable:
                    map_user(cluster, person, f"user-{person.pk}", by="the sandbox")
                newest = person.pk
            for path in _listed_folders() - shared:
                with suppress(OSError, SandboxError):  # The job then names what it cannot read.
                    Sandbox.attach(settings.HOME / "slurm-sandbox").share(path)
                shared.add(path)
        time.sleep(0.2)


if __name__ == "__main__":
    with site(migrate=False):
        main()
