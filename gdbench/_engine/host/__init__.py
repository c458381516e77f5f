"""Drives methods that JAX cannot trace. They step in Python, and the loss stays compiled."""
