"""The places that files come from. Each module has a `find`, which returns a `Found`."""
