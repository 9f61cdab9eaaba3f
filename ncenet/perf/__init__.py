"""Timing all that users wait for, beside what they would otherwise run. It needs no data and no network."""
