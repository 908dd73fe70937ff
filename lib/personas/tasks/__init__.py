"""Define what is asked of a table, and the loss by which an answer is judged."""
