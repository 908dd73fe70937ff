"""Read what earlier releases stored, and hand today's types to the rest of the package."""
