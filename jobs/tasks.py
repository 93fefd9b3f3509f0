"""Celery's entry points. Each takes ids, and is safe to run twice or never."""

from celery import shared_task

from jobs.lifecycle import placement, steps, sweep

shared_task(name="jobs.prepare")(steps.prepare)
shared_task(name="jobs.place")(placement.place_jobs)
shared_task(name="jobs.advance")(steps.advance)
shared_task(name="jobs.tidy")(steps.tidy)
shared_task(name="jobs.sweep")(sweep.sweep)
