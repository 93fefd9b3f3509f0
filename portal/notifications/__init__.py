"""`events` and `conditions` fill the `outbox`, which hands each message to a `courier`."""
