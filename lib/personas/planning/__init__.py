"""Fit a run to a time limit: probe, foresee the time of each choice, and take the most useful."""
