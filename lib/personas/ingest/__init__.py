"""Read files and frames as typed columns."""
