"""Turns a request into runs: names to objects, planning, reuse, tuning and scheduling."""
