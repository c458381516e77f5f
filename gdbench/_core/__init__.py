"""The concepts: problems, methods, guarantees, and the words for their outcomes."""
