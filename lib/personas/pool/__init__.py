"""Provide the algorithms to choose among: built in, and the user's own."""
