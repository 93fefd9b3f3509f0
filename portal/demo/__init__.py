"""A simulated fleet with months of history, for `gpuyard up --demo`."""
