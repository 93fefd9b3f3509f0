"""Commands that connect YARN clusters."""

from typing import TYPE_CHECKING, Any

import click

from portal.cli.doctor import report
from portal.cli.site import site

if TYPE_CHECKING:
    from devices.models import Cluster


@click.group()
def cluster() -> None:
    """Manage YARN clusters."""


@cluster.command()
@click.argument("name")
@click.option("--yarn", "yarn_urls", metavar="URL[,URL]", help="The ResourceManagers.")
@click.option("--webhdfs", "webhdfs_urls", metavar="URL[,URL]", help="Leave out to only watch.")
@click.option("--user", "hadoop_user", help="gpuyard's own Hadoop user.  [default: gpuyard]")
@click.option("--queue", "default_queue", help="For jobs that name none.  [default: default]")
@click.option("--cpus", "default_cpus", type=int, help="For jobs that name none.  [default: 1]")
@click.option("--memory-mib", "default_memory_mib", type=int, help="Likewise.  [default: 2048]")
@click.option("--patience", "patience_seconds", type=int, help="In seconds.  [default: 60]")
@click.option("--python", help="The program on the nodes.  [default: python3]")
@click.option("--classpath", help="What `hadoop classpath` prints on a node.")
@click.option("--default-fs", help="fs.defaultFS, if the NameNode does not show it.")
@click.option("--default/--no-default", "is_default", default=None, help="For jobs that name none.")
@click.option(
    "--simulated-devices", "has_simulated_devices", flag_value=True, default=None, hidden=True
)
@click.option("--trial/--no-trial", default=True, help="Run a tiny job as the last check.")
def add(name: str, trial: bool, **fields: Any) -> None:
    """Connect a cluster, or change one, and check it. Exits with 1 if a check fails."""
    with site():
        from devices.clusters import save_cluster
        from devices.models import Cluster
        from jobs.checks.cluster import check_cluster

        row = Cluster.objects.filter(name__iexact=name).first()
        row = row or Cluster(name=name, engine=Cluster.Engine.YARN)
        for field, value in fields.items():
            if value is not None:
                setattr(row, field, value)
        save_cluster(row)
        click.echo(f"Saved the cluster {row}.")
        if not report(check_cluster(row, trial=trial)):
            raise click.ClickException("Change what failed, then run: gpuyard doctor")


@cluster.command("user")
@click.argument("name")
@click.argument("person")
@click.argument("hadoop_user")
def map_person(name: str, person: str, hadoop_user: str) -> None:
    """Run PERSON's jobs as HADOOP_USER, rather than as the user of their own name."""
    with site():
        from django.contrib.auth.models import User

        from jobs.hadoop_users import map_user

        if not (found := User.objects.filter(username__iexact=person).first()):
            raise click.ClickException(f"Nobody is named {person}.")
        map_user(_named(name), found, hadoop_user)
        click.echo(f"On {name}, {found} is now {hadoop_user}.")


@cluster.command()
@click.argument("name")
def remove(name: str) -> None:
    """Forget a cluster that has had no jobs. Usage that it recorded stays."""
    with site():
        from devices.clusters import remove_cluster

        remove_cluster(_named(name))
        click.echo(f"Removed the cluster {name}.")


def _named(name: str) -> "Cluster":
    from devices.models import Cluster

    if found := Cluster.objects.filter(name__iexact=name, engine=Cluster.Engine.YARN).first():
        return found
    raise click.ClickException(f"No YARN cluster is named {name}.")
