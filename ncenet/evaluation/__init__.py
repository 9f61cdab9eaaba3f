"""Scoring features against labels."""
