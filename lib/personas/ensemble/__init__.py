"""The baselines that compete with selection, and the decision on what is served."""
