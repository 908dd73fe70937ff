"""Each file here is one stage. Each has a `perform`, which `personas.stage` declares."""
