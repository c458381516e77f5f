"""The formulas of learning theory, and the tour that tests each by experiment."""
