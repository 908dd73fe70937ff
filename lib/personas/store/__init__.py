"""Keep a run on storage: its folder, its models and its results."""
