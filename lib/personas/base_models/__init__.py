"""Make first estimates with trees, whose residuals the neighbours correct."""
