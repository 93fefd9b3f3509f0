"""Turns a script for Slurm's `sbatch` into a job spec. `jobs/runner/batch/` runs its body."""

from jobs.sbatch.conversion import Conversion, convert
from jobs.sbatch.directives import has_header, is_script

__all__ = ["Conversion", "convert", "has_header", "is_script"]
