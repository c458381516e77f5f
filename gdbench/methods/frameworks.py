"""Recognises the optimisers of PyTorch, SciPy, optimistix and plain Python. No framework is imported to do so."""

import inspect
import sys
from typing import Any

from gdbench._core.method import Method
from gdbench._core.settings import Settings
from gdbench._support.signatures import signature
from gdbench.methods import optimistix_adapter, python_adapter, scipy_adapter, torch_adapter
from gdbench.methods.settings import without_partial

# What a function that builds a PyTorch optimiser calls its first argument.
_TORCH_PARAMETERS = ("params", "parameters")


def _is_of(given: Any, module: str, base: str) -> bool:
    """Whether it is an instance, a subclass or a partial of a class, which cannot be unless its module is loaded."""
    loaded = getattr(sys.modules.get(module), base, None)
    if loaded is None:
        return False
    plain = without_partial(given)
    return isinstance(plain, loaded) or (inspect.isclass(plain) and issubclass(plain, loaded))


def _builds_on_parameters(given: Any) -> bool:
    plain = without_partial(given)
    if "torch" not in sys.modules or not (inspect.isfunction(plain) or hasattr(plain, "zero_grad")):
        return False
    first = next(iter(signature(given).parameters), None) if callable(given) else None
    return hasattr(plain, "zero_grad") or first in _TORCH_PARAMETERS


def adapted(given: Any, settings: Settings) -> Method | None:
    """The method, if `given` is an optimiser of one of these frameworks or the name of one."""
    if isinstance(given, str):
        framework, _, name = given.partition(".")
        if framework == "torch":
            return torch_adapter.by_name(name.removeprefix("optim."), **settings)
        if framework == "scipy":
            return scipy_adapter.from_scipy(name, **settings)
        if framework == "optimistix":
            return optimistix_adapter.from_optimistix(name, **settings)
        return None
    if inspect.isgeneratorfunction(given):
        return python_adapter.from_python(given, **settings)
    if _is_of(given, "optimistix", "AbstractMinimiser"):
        return optimistix_adapter.from_optimistix(given, **settings)
    if _is_of(given, "torch.optim", "Optimizer") or _builds_on_parameters(given):
        return torch_adapter.from_torch(given, **settings)
    return None


def suggestion(name: str) -> str | None:
    """The full name of a SciPy method that was given without its prefix."""
    solver = scipy_adapter.spelling(name)
    return solver and f"scipy.{solver}"
