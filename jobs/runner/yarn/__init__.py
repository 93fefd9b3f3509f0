"""The runner in a YARN container."""
