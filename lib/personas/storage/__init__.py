"""Sources, Delta tables, model files and the pair stream: the only code that knows paths."""
