"""Operators' commands for usage: `import`, `limit` and `rollups`."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from portal.cli.site import site
from portal.cli.terminal import printable

if TYPE_CHECKING:
    from jobs.usage.importing.loading import Preview
SHOWN_DIFFERENCES = 20


@click.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--date-order",
    type=click.Choice(["dmy", "mdy"]),
    help="Whether the day or the month comes first, if no date in the file shows it.",
)
@click.option("--dry-run", is_flag=True, help="Only check the file, and say what is in it.")
@click.option("--remove", is_flag=True, help="Take this file's jobs out again.")
@click.option(
    "--corrections",
    type=click.Choice(["replace", "keep"]),
    help="Whether to replace or to keep earlier jobs that rows of this file seem to correct.",
)
def import_history(
    file: Path,
    date_order: Literal["dmy", "mdy"] | None,
    dry_run: bool,
    remove: bool,
    corrections: str | None,
) -> None:
    """Load past jobs from a CSV FILE. Importing it again changes nothing.

    Its columns are job, user, gpus, start and end, and optionally team, state, model and cluster.
    It may also be the output of `sacct -P`. Times with no offset are in GPUYARD_TIME_ZONE.
    """
    if not file.is_file():
        raise click.ClickException("FILE is read twice, so it cannot be a pipe.")
    with site():
        from jobs.people import audit
        from jobs.usage.importing import loading
        from jobs.usage.importing.table import Unreadable

        preview = loading.check(file, date_order)
        if preview.problems:
            lines = [*map(printable, preview.problems), preview.more_problems]
            raise click.ClickException("\n".join(["Nothing was changed.", *filter(None, lines)]))
        _describe(preview)
        if dry_run:
            return
        if preview.corrections and not (remove or corrections):
            raise click.ClickException(
                "Nothing was changed. If those rows correct the earlier jobs, add "
                "`--corrections replace`. If they are other jobs, add `--corrections keep`."
            )
        hidden = not sys.stderr.isatty()
        try:
            with click.progressbar(length=preview.jobs, file=sys.stderr, hidden=hidden) as bar:
                if remove:
                    count = loading.unload(file, date_order, bar.update)
                else:
                    count = _load(file, date_order, preview, corrections, bar.update)
        except Unreadable as problem:
            raise click.ClickException(str(problem)) from None
        except KeyboardInterrupt:
            raise click.ClickException("Interrupted. Run the same command to finish.") from None
        outcome = f"{'Removed' if remove else 'Imported'} {count:,} job{'s' * (count != 1)}"
        if corrections == "replace" and preview.corrections and not remove:
            outcome += f", {preview.correction_count:,} in place of earlier ones"
        click.echo(outcome := f"{outcome}.")
        if count:
            audit.record(audit.Kind.IMPORT, printable(file.name), outcome, by=audit.COMMAND_LINE)


def _load(
    file: Path,
    date_order: str | None,
    preview: "Preview",
    corrections: str | None,
    progress: Callable[[int], object],
) -> int:
    """With a page of its own, on which it can be removed."""
    from jobs.models import HistoryImport
    from jobs.people import audit
    from jobs.usage.importing import loading

    if not preview.new:
        return 0
    record = HistoryImport.objects.create(
        name=printable(file.name)[:255],
        date_order=date_order or "",
        by=audit.COMMAND_LINE,
        step=HistoryImport.Step.UNFINISHED,
        preview=preview.model_dump(mode="json"),
        corrections=corrections or "",
    )
    count = loading.load(file, record, progress)
    HistoryImport.objects.filter(pk=record.pk).update(step=HistoryImport.Step.DONE)
    return count


def _describe(preview: "Preview") -> None:
    from django.utils.timezone import localtime

    first, last = (f"{localtime(at):%Y-%m-%d %H:%M %Z}" for at in (preview.first, preview.last))
    click.echo(
        f"The file has {preview.jobs:,} job{'s' * (preview.jobs != 1)} and "
        f"{preview.gpu_hours:,.2f} GPU-hours, from {first} to {last}."
    )
    for state, hours in sorted(preview.hours_by_state.items()):
        click.echo(f"  {state}: {hours:,.2f}")
    for note in (*preview.notes, *preview.unmatched):
        click.echo(printable(note))
    if preview.corrections:
        click.echo("\n  ".join([preview.doubt, *map(printable, preview.corrections)]))


@click.command()
@click.argument("kind", type=click.Choice(["team", "user"]))
@click.argument("name")
@click.option("--gpus", metavar="N", help="GPUs that its guaranteed jobs may hold at once.")
@click.option("--budget", "monthly_gpu_hours", metavar="HOURS", help="GPU-hours a month.")
@click.option("--enforced", is_flag=True, help="Hold guaranteed jobs once the budget is spent.")
def limit(kind: str, name: str, **terms: object) -> None:
    """Set the limit and budget of a team or a user anew. What is left out is removed."""
    with site():
        from jobs.people import audit
        from jobs.scheduling.limit_forms import LimitForm

        known = {whose.lower(): whose for whose in LimitForm(None).owners}
        if not (whose := known.get(f"{kind} {name}".lower())):
            raise click.ClickException(f"No {kind} is named {name}.")
        if not (form := LimitForm({"whose": whose, **terms}, anew=True)).is_valid():
            problems = (f"{field.label}: {error}" for field in form for error in field.errors)
            raise click.ClickException(" ".join(problems))
        click.echo(form.save(by=audit.COMMAND_LINE))


@click.group()
def rollups() -> None:
    """Check or rebuild the sums that usage reports read."""


@rollups.command()
def check() -> None:
    """Add up the ledger, and compare. Exits with 1 if the rollups differ from it."""
    with site():
        from jobs.usage.ledger.rollups import differences

        found = list(differences())
    for line in found[:SHOWN_DIFFERENCES]:
        click.echo(printable(line))
    if found:
        raise click.ClickException(f"Differences: {len(found):,}. Run: gpuyard rollups rebuild")
    click.echo("The rollups agree with the ledger.")


@rollups.command()
def rebuild() -> None:
    """Write them anew from the ledger. Meanwhile reports are right, but slow."""
    with site():
        from jobs.usage.ledger import periodic

        periodic.rebuild()
    click.echo("Rebuilt the rollups.")
