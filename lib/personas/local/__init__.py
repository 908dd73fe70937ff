"""Serve a small table in this process, since starting Spark would take longer than the work."""
