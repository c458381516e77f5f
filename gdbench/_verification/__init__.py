"""Runs one method where its claims are hardest to meet."""
