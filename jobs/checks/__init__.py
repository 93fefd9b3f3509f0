"""Tries each thing that gpuyard needs of a cluster. A failure names the setting to change."""
