from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from portal.cli.terminal import printable


@contextmanager
def explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        problem = f"{error.filename2 or error.filename or path}: {error.strerror}."
        raise click.ClickException(printable(problem)) from None
