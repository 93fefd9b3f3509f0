"""Takes a job from submission to its end.

The database is the truth and a message is only a nudge. Every step here loads a job, acts
outside any transaction, and then writes under a guard, so it is safe to run twice or never.
"""
