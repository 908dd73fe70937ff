"""Weigh the members, fit the baselines, and decide what is served."""
