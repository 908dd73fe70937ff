"""First estimates from trees, whose residuals the neighbours correct."""
