"""The job form, as fields or as YAML. It only collects text: JobSpec does all of the checking."""

from jobs.forms.base import SpecForm, YamlForm
from jobs.forms.fields import JobForm

__all__ = ["JobForm", "SpecForm", "YamlForm"]
