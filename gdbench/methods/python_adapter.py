"""Makes a `Method` of a Python generator of iterates."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from gdbench._core.method import Claims, HostMethod, Method
from gdbench._core.outcomes import RATE_NAMES
from gdbench._support.signatures import signature
from gdbench.errors import InputError
from gdbench.methods.settings import checked_settings, free_rate, label_of, parameters_after, refuse_missing

_USAGE = "Write it as `def method(x, f, ...)`, with a loop that yields each iterate."


def from_python(
    method: Callable[..., Iterable[Any]], /, *, name: str = "", claims: Claims | None = None, **settings: Any
) -> Method:
    """A `Method` from a generator in plain Python and NumPy, with any control flow.

    An argument named `step`, `learning_rate`, `lr` or `step_size` is tuned if it is given no value.

    Args:
        method: `method(x, f, **settings)` yields each next iterate. `x` is the start, as a flat NumPy vector. `f` has
            what an `Oracle` has, in NumPy, and `f.rng`, a generator for this run's seed.
        name: Replaces the name under which its runs are reported.
        claims: A built-in method's name, to claim all of its guarantees, or a list of guarantees.
        **settings: Its other arguments. A list is a grid.

    >>> import gdbench as gb
    >>> def descent(x, f, step):
    ...     while True:
    ...         x = x - step * f.grad(x)
    ...         yield x
    >>> gb.run("boyd", gb.from_python(descent, step=0.1)).runs[["status", "steps"]].values.tolist()
    [['converged', 87]]
    """
    if not callable(method) or inspect.iscoroutinefunction(method):
        raise InputError(f"from_python takes a generator function, and got {type(method).__name__}. {_USAGE}")
    label = label_of(method)
    try:
        signature(method).bind_partial("x", "f")
    except TypeError:
        raise InputError(f"{label} must take the start and the oracle as its first arguments. {_USAGE}") from None
    parameters = parameters_after(method, 2)
    settings = checked_settings(settings, parameters, label)
    rate = free_rate(method, parameters, ("step", *RATE_NAMES))
    refuse_missing({rate or "": None} | settings, parameters, label)
    return HostMethod(step=method, name=name, settings=settings, claims=claims, tune=rate, label=label)
