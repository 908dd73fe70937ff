"""Metrics, rivals, the verdict, descriptions and explanations."""
