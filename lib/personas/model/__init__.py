"""A trained model, which predicts and explains without Spark or torch."""
