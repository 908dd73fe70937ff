"""Define the stages, one in each file. Each has a `perform`, which `personas.stage` declares."""
