"""Problem families. Each is a function that returns a `Problem`."""
