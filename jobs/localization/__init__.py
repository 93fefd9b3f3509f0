"""Puts a job's files where its tasks expect them."""
