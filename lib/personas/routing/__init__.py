"""Choose among algorithms that have a cost, under a budget or a time limit."""
