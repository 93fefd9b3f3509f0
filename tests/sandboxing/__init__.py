"""What the sandboxes of Hadoop and Slurm have in common."""
