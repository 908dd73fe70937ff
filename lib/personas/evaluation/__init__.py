"""Compare selectors on test rows, and give the verdict."""
