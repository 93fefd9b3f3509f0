"""Slurm, through its own commands on a login node."""
