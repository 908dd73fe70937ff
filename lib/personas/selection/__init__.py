"""The methods, and all that lies between a row's embedding and its selection."""
