"""Use a stored model: select for a batch, explain a row, export it, and follow how it fares."""
