"""Judges iterates: when a run stops, whether each step kept its promises, and whether the constants are true."""
