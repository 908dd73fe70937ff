"""Run the stages of training, and supply what they share."""
