"""Index the train rows, and work out what a row's neighbours among them say."""
