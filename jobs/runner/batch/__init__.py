"""Runs a command as `sbatch` would: once, with Slurm's variables, and with `srun` to fan out."""
