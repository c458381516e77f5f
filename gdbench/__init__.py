"""Benchmark first-order optimisers, and check every step against the theory."""

import gc
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from gdbench.errors import InputError

if TYPE_CHECKING:
    from gdbench import analysis, families, guarantees, learning, methods, penalties
    from gdbench._core.constants import about
    from gdbench._core.guarantee import Guarantee, Inequality
    from gdbench._core.method import Method
    from gdbench._core.oracle import Oracle
    from gdbench._core.penalty import Penalty
    from gdbench._core.problem import Problem
    from gdbench._core.settings import per_problem, tune
    from gdbench._runner.api import run
    from gdbench._runner.resolve import as_method
    from gdbench._verification.api import replay, verify
    from gdbench._verification.proofs.proof import prove
    from gdbench.methods.optax_adapter import from_optax
    from gdbench.methods.optimistix_adapter import from_optimistix
    from gdbench.methods.python_adapter import from_python
    from gdbench.methods.scipy_adapter import from_scipy
    from gdbench.methods.torch_adapter import from_torch
    from gdbench.results import Results, load
    from gdbench.suite import run_suite

__version__ = "0.1.0"

__all__ = [
    "Guarantee",
    "Inequality",
    "InputError",
    "Method",
    "Oracle",
    "Penalty",
    "Problem",
    "Results",
    "about",
    "analysis",
    "as_method",
    "families",
    "from_optax",
    "from_optimistix",
    "from_python",
    "from_scipy",
    "from_torch",
    "guarantees",
    "learning",
    "load",
    "methods",
    "penalties",
    "per_problem",
    "prove",
    "replay",
    "run",
    "run_suite",
    "tune",
    "verify",
]

# Names load on first use, so that `gdbench --help` and `gb.load` never import JAX.
_HOMES = {
    "Guarantee": "_core.guarantee",
    "Inequality": "_core.guarantee",
    "Method": "_core.method",
    "Oracle": "_core.oracle",
    "Penalty": "_core.penalty",
    "Problem": "_core.problem",
    "Results": "results",
    "about": "_core.constants",
    "as_method": "_runner.resolve",
    "from_optax": "methods.optax_adapter",
    "from_optimistix": "methods.optimistix_adapter",
    "from_python": "methods.python_adapter",
    "from_scipy": "methods.scipy_adapter",
    "from_torch": "methods.torch_adapter",
    "load": "results",
    "per_problem": "_core.settings",
    "prove": "_verification.proofs.proof",
    "replay": "_verification.api",
    "run": "_runner.api",
    "run_suite": "suite",
    "tune": "_core.settings",
    "verify": "_verification.api",
}


def _imported(module: str) -> Any:
    """An import makes many objects and no garbage, so collecting meanwhile would only take a fifth of its time."""
    name = f"gdbench.{module}"
    if name in sys.modules or not gc.isenabled():
        return import_module(name)
    gc.disable()
    try:
        return import_module(name)
    finally:
        _age_all_objects()
        gc.enable()


def _age_all_objects() -> None:
    """Moves them to the oldest generation, which saves the two collections that would take them there."""
    if not gc.get_freeze_count():  # What the user has frozen stays so.
        gc.freeze()
        gc.unfreeze()


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(_imported(_HOMES[name]), name)
    if name in __all__:
        return _imported(name)
    raise AttributeError(f"module 'gdbench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
