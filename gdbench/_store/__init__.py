"""The tables of results, in memory and on disk."""
