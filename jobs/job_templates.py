"""Specs that people keep to start jobs from, for themselves or for a team."""

from django.contrib.auth.models import User
from django.db import transaction

from jobs.errors import Invalid
from jobs.lifecycle.admission import admit
from jobs.models import Template
from jobs.spec import JobSpec

MAX_TEMPLATES = 100


@transaction.atomic
def save_template(owner: User, name: str, spec: JobSpec, *, shared: bool) -> Template:
    """One of the same name is replaced. Sharing it with the job's team shares its uploads too."""
    admission, name = admit(owner, spec), " ".join(name.replace("\0", "").split())
    if not 0 < len(name) <= 100:
        raise Invalid.of("template", "Give the template a name of up to 100 characters.")
    if shared and not admission.team:
        raise Invalid.of("template", "This job is in no team to share it with.")
    if owner.templates.exclude(name=name).count() >= MAX_TEMPLATES:
        raise Invalid.of("template", f"You have {MAX_TEMPLATES} templates, the most. Delete one.")
    team = admission.team if shared else None
    # Named, or a teammate who is in several teams would take its files to another.
    fields = {"spec": spec.as_data() | ({"team": team.name} if team else {}), "team": team}
    template, _ = owner.templates.update_or_create(defaults=fields, name=name)
    template.uploads.set(admission.uploads)
    return template
