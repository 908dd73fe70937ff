"""One file a stage. Each has a `perform`, which `personas.stage` declares."""
