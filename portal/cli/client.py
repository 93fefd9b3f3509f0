"""Commands that talk to a running portal."""

import json
import time
from pathlib import Path
from typing import IO, Any

import click

from jobs.errors import Invalid
from portal.cli.connection import Missing, Unanswered, call

POLL_SECONDS = 0.5

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@click.command()
@click.argument("file", type=click.File("rb"))
@click.option("--wait", is_flag=True, help="Wait for the job, and exit with its exit code.")
@click.option("--dry-run", is_flag=True, help="Only check the job, and print it as understood.")
@json_option
def submit(file: IO[bytes], wait: bool, dry_run: bool, as_json: bool) -> None:
    """Submit the job in a YAML or JSON FILE; - reads standard input.

    A source in `files` that is a path relative to FILE is uploaded first.
    """
    # Imported here, as pydantic would slow every other command's start.
    from jobs.spec.documents import MAX_BYTES, load_json, load_yaml
    from portal.cli.local_files import local_entries, submit_with_files

    path = Path(getattr(file, "name", "-"))
    kind = "json" if path.suffix.lower() == ".json" else "yaml"
    text = file.read(MAX_BYTES + 1)
    try:
        spec = load_json(text) if kind == "json" else load_yaml(text)
    except Invalid as refusal:
        raise click.ClickException(str(refusal)) from None
    if local_entries(spec):
        base = path.parent if path.is_file() else Path()  # A pipe has no files beside it.
        answer = submit_with_files(spec, base, gitignore=True, dry_run=dry_run)
    else:
        headers = {"Content-Type": f"application/{kind}"}
        answer = call("POST", "jobs/", data=text, params={"dry_run": dry_run}, headers=headers)
    if dry_run:
        return _print_json(answer)
    follow(answer, wait=wait, as_json=as_json)


def follow(answer: dict[str, Any], *, wait: bool, as_json: bool) -> None:
    """Tell of a job that was just submitted."""
    if as_json and not wait:
        return _print_json(answer)
    click.echo(f"Submitted job {answer['id']}: {answer['url']}", err=as_json)
    if wait:
        job = _wait_for_end(answer)
        if as_json:
            _print_json(job)
        # A cancelled job's command may well have exited with 0.
        raise SystemExit(0 if job["state"] == "succeeded" else job["exit_code"] or 1)


def _wait_for_end(job: dict[str, Any]) -> dict[str, Any]:
    """Tell of each change. Jobs outlast a restart of the portal, so this does too."""
    told = ""
    try:
        while not job["ended_at"]:
            time.sleep(POLL_SECONDS)
            try:
                job = call("GET", f"jobs/{job['id']}/")
                news = _summary(job)
            except Unanswered:
                news = "The portal is not answering. Still waiting."
            if news != told:
                click.echo(told := news, err=True)
    except KeyboardInterrupt:
        click.echo(f"\nNo longer waiting. Job {job['id']} carries on.", err=True)
        raise SystemExit(130) from None
    return job


@click.command()
@click.option("--state", help="A state, or `waiting`, or `active`.")
@click.option("--user")
@click.option("--limit", type=click.IntRange(1, 1000), default=50, show_default=True)
@json_option
def jobs(as_json: bool, **query: Any) -> None:
    """List the newest jobs."""
    found = call("GET", "jobs/", params=query)["results"]
    if as_json:
        return _print_json(found)
    from rich.console import Console
    from rich.table import Table

    table = Table("ID", "Name", "State", "User", "GPUs", "Why", box=None, pad_edge=False)
    for job in found:
        cells = (job["id"], job["name"], _state(job), job["owner"], job["gpus"], _why(job))
        table.add_row(*(printable(str(cell)) for cell in cells))
    Console(markup=False, emoji=False).print(table if found else "No jobs.")


@click.command()
@click.argument("job_id", metavar="ID", type=click.IntRange(1))
@json_option
def status(job_id: int, as_json: bool) -> None:
    """Show one job."""
    show_job(_call_job("GET", job_id), as_json)


@click.command()
@click.argument("job_id", metavar="ID", type=click.IntRange(1))
@click.argument("value", type=int)
def priority(job_id: int, value: int) -> None:
    """Set the priority of a waiting job; higher goes first. For leads and admins."""
    job = _call_job("POST", job_id, "priority/", json={"priority": value})
    click.echo(f"Job {job_id} has priority {job['priority']}.")


def _call_job(method: str, job_id: int, route: str = "", **options: Any) -> Any:
    try:
        return call(method, f"jobs/{job_id}/{route}", **options)
    except Missing:
        raise click.ClickException(f"There is no job {job_id} that you may see.") from None


def show_job(job: dict[str, Any], as_json: bool) -> None:
    if as_json:
        return _print_json(job)
    click.echo(_summary(job))
    attempt = job["attempts"][-1]
    for task in attempt["tasks"]:
        facts = [task["node"], task["isolation"], *task["devices"]]
        if task["exit_code"] is not None:
            facts.append(f"exit code {task['exit_code']}")
        name = f"Attempt {attempt['number']}, {task['role']} {task['rank']}"
        click.echo(f"  {name}: {', '.join(filter(None, facts)) or 'not placed'}")
    click.echo(job["url"])


def _summary(job: dict[str, Any]) -> str:
    return f"Job {job['id']}, {printable(job['name'])}: {_state(job)}. {_why(job)}".strip()


def _state(job: dict[str, Any]) -> str:
    return f"{job['state']}{' (simulated)' * job['simulated']}"


def _why(job: dict[str, Any]) -> str:
    return printable(job["waiting"] or job["message"] or "")


def printable(text: str) -> str:
    """Other people's text must not drive this terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def _print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2))


COMMANDS = [submit, jobs, status, priority]
