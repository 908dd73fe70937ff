"""Locations, the run folder, model files and migrations."""
