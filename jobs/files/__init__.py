"""A job's `files` as the portal sees them: who may use which source, and fetching it."""
