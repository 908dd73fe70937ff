"""Keep the tables that follow served batches and their late labels."""
