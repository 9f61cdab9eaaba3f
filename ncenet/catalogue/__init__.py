"""Applying discovery to a run: its classifier, the update after a session, and predictions."""
