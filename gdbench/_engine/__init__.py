"""Makes iterates: the compiled loop, and the batches that go through it."""
