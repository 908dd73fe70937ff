"""Fit the strong members on all rows of a large table, which each task reads for itself."""
