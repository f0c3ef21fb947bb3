"""Observations, and reading them from tables."""
