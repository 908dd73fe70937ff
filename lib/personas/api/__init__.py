"""Train and use runs from Python. Spark is imported only by what needs it."""
