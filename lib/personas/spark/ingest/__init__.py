"""Read a source on Spark, and give its rows their types, labels, ids and splits."""
