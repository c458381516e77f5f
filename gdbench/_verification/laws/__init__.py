"""What every optimiser obeys, and what some do. `@law` registers each."""

from gdbench._verification.laws import behaviour, invariances, memory
from gdbench._verification.laws.law import LAWS, Finding, Law

__all__ = ["LAWS", "Finding", "Law", "behaviour", "invariances", "memory"]
