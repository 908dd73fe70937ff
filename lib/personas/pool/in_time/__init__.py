"""Prepare the pool to predict later rows than it has learnt from, under `--time`."""
