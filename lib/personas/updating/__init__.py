"""Record labels and outcomes that come after training, and update the model with them."""
