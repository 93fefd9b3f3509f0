"""What runs on a Slurm cluster: the gate on its login node, and the runner's host on the others."""
