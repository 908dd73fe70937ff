"""Encode typed columns as a matrix of features, and decode them again."""
