"""Turns the flags and YAML files of Apache Submarine's `job run` into a job spec."""

from jobs.submarine.conversion import Conversion, convert
from jobs.submarine.job_file import convert_document, is_submarine

__all__ = ["Conversion", "convert", "convert_document", "is_submarine"]
