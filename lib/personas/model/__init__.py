"""A trained model predicts and explains without Spark or torch."""
