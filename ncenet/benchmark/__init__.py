"""Timing the product beside a literal implementation of the paper."""
