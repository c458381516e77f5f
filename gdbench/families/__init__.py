"""Problem families. Each is a function that returns a `Problem`."""

from gdbench.families.base import FAMILIES
from gdbench.families.quadratics import quadratic

__all__ = ["FAMILIES", "quadratic"]
