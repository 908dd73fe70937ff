"""Say how far each of the user's columns has moved a row's estimate."""
