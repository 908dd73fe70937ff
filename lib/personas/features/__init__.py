"""From cells to typed columns, and from those to the blocks of a feature matrix."""
