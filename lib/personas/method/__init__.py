"""The method itself, on NumPy and Arrow arrays. Nothing here imports Spark."""
