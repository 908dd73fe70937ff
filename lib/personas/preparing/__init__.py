"""Turn a source into the rows of a run: their types, labels, splits, ids and features."""
