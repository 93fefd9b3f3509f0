"""Machines that no scheduler of ours hands out. All that is known of them comes from sources."""
