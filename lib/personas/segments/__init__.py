"""Find the personas, and describe each one in words and figures."""
