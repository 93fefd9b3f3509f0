"""Does an admin's chore for `scripts/run --slurm`: it maps those who cannot run as their own name.

That is someone called `root`, or `josé`. The sandbox makes their account on first use, like any.
"""

import time
from contextlib import suppress

from portal.cli.site import site

from .add_account import PORTAL
from .configuration import SYSTEM_ACCOUNTS


def main() -> None:
    from django.db import DatabaseError

    from devices.models import Cluster
    from jobs.clusters.accounts import account_of, map_user
    from jobs.errors import Invalid
    from jobs.people.access import persons

    newest = 0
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
        time.sleep(0.2)


if __name__ == "__main__":
    with site(migrate=False):
        main()
