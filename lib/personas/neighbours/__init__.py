"""The index of train rows, and what a row's neighbours in it say."""
