"""Use a trained model on Spark, to select for a batch or to explain a row."""
