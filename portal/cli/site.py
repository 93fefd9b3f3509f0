"""Loads Django for a command, and turns what can go wrong there into plain messages."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import click


@contextmanager
def site(*, migrate: bool = True) -> Iterator[None]:
    import django
    from django.core.exceptions import ImproperlyConfigured, ValidationError
    from django.core.management import call_command
    from django.db import DatabaseError

    from devices.locks import lock

    # Whatever the shell had: it may name the settings of another Django project.
    os.environ["DJANGO_SETTINGS_MODULE"] = "portal.settings"
    try:
        try:
            django.setup()
        except (ValueError, OSError) as error:
            raise ImproperlyConfigured(error) from error
        if migrate:
            with lock("migrate", wait=True):
                call_command("migrate", verbosity=0, skip_checks=True)
        yield
    except ValidationError as error:
        raise click.ClickException(" ".join(error.messages)) from error
    except ImproperlyConfigured as error:
        raise click.ClickException(str(error)) from error
    except DatabaseError as error:
        raise click.ClickException(f"The database cannot be used: {error}") from error
