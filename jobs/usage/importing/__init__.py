"""Loads past jobs from a CSV file into the ledger."""
