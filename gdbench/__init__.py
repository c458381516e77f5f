"""Benchmark first-order optimisers in JAX, and check every step against the theory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gdbench.errors import InputError

if TYPE_CHECKING:
    from gdbench import analysis, families, guarantees, learning, methods
    from gdbench.constants import about
    from gdbench.guarantee import Guarantee, Inequality
    from gdbench.method import Method, Oracle, per_problem
    from gdbench.methods.optax_adapter import from_optax
    from gdbench.problem import Problem
    from gdbench.registry import as_method
    from gdbench.results import Results, load
    from gdbench.runner import run
    from gdbench.suite import run_suite
    from gdbench.verification import verify

__version__ = "0.1.0"

__all__ = [
    "Guarantee",
    "Inequality",
    "InputError",
    "Method",
    "Oracle",
    "Problem",
    "Results",
    "about",
    "analysis",
    "as_method",
    "families",
    "from_optax",
    "guarantees",
    "learning",
    "load",
    "methods",
    "per_problem",
    "run",
    "run_suite",
    "verify",
]

# Names load on first use, so that `gdbench --help` and `gb.load` never import JAX.
_HOMES = {
    "Guarantee": "guarantee",
    "Inequality": "guarantee",
    "Method": "method",
    "Oracle": "method",
    "Problem": "problem",
    "Results": "results",
    "about": "constants",
    "as_method": "registry",
    "from_optax": "methods.optax_adapter",
    "load": "results",
    "per_problem": "method",
    "run": "runner",
    "run_suite": "suite",
    "verify": "verification",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"gdbench.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"gdbench.{name}")
    raise AttributeError(f"module 'gdbench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
