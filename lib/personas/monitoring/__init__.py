"""Watch served batches for drift and harm, and learn from labels that come late."""
