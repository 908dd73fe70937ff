"""Predict and explain with a trained model, without Spark or torch."""
