"""The `gpuyard` command. Django is loaded only by the commands that need it."""

import click

from portal.cli import (
    client,
    cluster,
    devices,
    doctor,
    history,
    limits,
    operator,
    probe,
    submarine,
    up,
    usage,
)


@click.group(
    commands=[
        up.up,
        cluster.cluster,
        devices.devices,
        doctor.doctor,
        history.import_history,
        limits.limit,
        probe.probe,
        usage.usage,
        usage.rollups,
        *operator.COMMANDS,
        *client.COMMANDS,
    ]
)
@click.version_option(package_name="gpuyard")
def main() -> None:
    """A portal for training jobs and GPU inventory.

    Operators' commands act on the state folder GPUYARD_HOME. The commands for jobs talk to the
    portal at GPUYARD_URL, with the token in GPUYARD_TOKEN.
    """


main.add_command(submarine.submarine)
