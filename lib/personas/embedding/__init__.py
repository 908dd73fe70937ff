"""Provide performance vectors, pair rules, the encoders and their training."""
