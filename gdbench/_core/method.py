"""An optimiser as an `init` and a `step`, with its settings and what it claims."""

import itertools
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from gdbench._core.constants import CONSTANTS
from gdbench._core.guarantee import Guarantee
from gdbench._core.oracle import Oracle, Skip
from gdbench._core.problem import Problem
from gdbench._support.validation import MAX_RUNS
from gdbench._tracing.precision import is_key
from gdbench.errors import InputError, one_line

__all__ = ["Method", "Oracle", "per_problem"]

Claims = str | Guarantee | Sequence[str | Guarantee]
Settings = dict[str, Any]

# What a step size is usually called.
RATE_NAMES = ("learning_rate", "lr", "step_size")


@dataclass(frozen=True)
class per_problem:
    """A setting worked out from each problem, such as `per_problem(lambda p: 1 / p.beta)`.

    `p` has the problem's attributes, and `p.steps`. A problem that lacks a constant which it needs is skipped.

    Args:
        rule: From the problem to the value, or to a list of values.

    >>> import gdbench as gb
    >>> half = gb.methods.gd(gb.per_problem(lambda p: 0.5 / p.beta))
    >>> gb.run("boyd", half, steps=1).runs["settings"].item()
    '{"step": 0.05}'
    """

    rule: Callable[[Any], Any]


class _View:
    """A problem that notes which of its constants are read."""

    def __init__(self, problem: Problem, steps: int, read: set[str]) -> None:
        self._problem, self._read, self.steps = problem, read, steps

    def __getattr__(self, name: str) -> Any:
        if name in CONSTANTS or name == "x_star":
            self._read.add(name)
        return getattr(self._problem, name)


def _no_state(*_: Any, **__: Any) -> None:
    return None


@dataclass(frozen=True, eq=False)
class Method:
    """An optimiser. `x` is the iterate that it reports, as a flat vector, and `f` is an `Oracle`.

    Args:
        init: `init(x0, f, **settings)` returns the first state, any pytree. None means no state.
        step: `step(x, state, f, **settings)` returns the next `(x, state)`.
        name: What the results call it. By default, the name of `step`.
        settings: A list is a grid. Floats are traced, so a grid of them is one batch; the rest is passed as it is.
        claims: A built-in method's name (all of its guarantees, at textbook settings), or guarantees.
        tune: The setting to tune when it has no value, such as "learning_rate".
        note: `note(problem)` gives a caveat to show beside its runs, or "".

    >>> import gdbench as gb
    >>> def descent(x, state, f, rate):
    ...     return x - rate * f.grad(x), state
    >>> gb.Method(step=descent, settings={"rate": [0.1, 0.2]})
    Method('descent')
    """

    init: Callable[..., Any] | None = None
    step: Callable[..., Any] = None  # type: ignore[assignment]
    _: KW_ONLY
    name: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)
    claims: Claims | None = ()
    tune: str | None = None
    note: Callable[[Problem], str] | None = None
    # What the method is called when it has no name. Unlike a name, it gives way if two methods share it.
    label: str = ""
    # Set by `@built_in`. It holds the function, so that a copy with another `step` is no longer built in.
    registered_step: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        if not callable(self.step):
            raise InputError("A Method needs a function `step(x, state, f)` that returns the next (x, state).")
        given = self.claims
        if given is None:
            claims: tuple[Any, ...] = ()
        elif isinstance(given, list | tuple):
            claims = tuple(given)
        else:
            claims = (given,)
        if not all(isinstance(claim, str | Guarantee) for claim in claims):
            raise InputError(f"claims = {given!r} is not valid: it should be a name or a Guarantee, or a list of them.")
        object.__setattr__(self, "claims", claims)
        object.__setattr__(self, "init", self.init or _no_state)
        object.__setattr__(self, "label", self.label or getattr(self.step, "__name__", "method").strip("<>"))
        grid(self.settings)

    def __repr__(self) -> str:
        return f"Method({self.name or self.label!r})"

    @property
    def built_in(self) -> bool:
        """Whether its step is gdbench's own, which is known never to build an iterate from x₀."""
        return self.step is self.registered_step

    @property
    def tuned(self) -> bool:
        return self.tune is not None and self.tune not in self.settings

    def grid(self, problem: Problem, steps: int, read: set[str]) -> list[Settings]:
        """Every combination of the settings on a problem. `read` gains the constants that they were given."""
        return grid({key: _resolved(key, value, problem, steps, read) for key, value in self.settings.items()})


@dataclass(frozen=True, eq=False, repr=False)
class HostMethod(Method):
    """A method that JAX cannot trace. `step(x0, f, **settings)` yields its iterates, and `f` is a `HostOracle`.

    If it ends by itself, any text that it returns is the run's reason.
    """


def _resolved(key: str, value: Any, problem: Problem, steps: int, read: set[str]) -> Any:
    if isinstance(value, list):
        return [_resolved(key, item, problem, steps, read) for item in value]
    if not isinstance(value, per_problem):
        return value
    try:
        return value.rule(_View(problem, steps, read))
    except Exception as error:
        missing = [name for name in sorted(read) if getattr(problem, name) is None]
        if missing:
            raise Skip(f"needs a known {missing[0]}") from None
        if isinstance(error, ZeroDivisionError) and "mu" in read and problem.mu == 0:
            raise Skip("needs strong convexity (mu > 0)") from None
        raise InputError(f"The rule for {key} fails on {problem.name}: {one_line(error)}") from error


def _axis(key: str, given: Any) -> list[Any]:
    """The values of one setting. A list or a one-dimensional array is several."""
    if hasattr(given, "tolist") and np.ndim(given) <= 1:
        given = given.tolist()
    axis = []
    for value in given if isinstance(given, list) else [given]:
        if getattr(value, "shape", None) == () and not is_key(value):
            value = value.item()
        if isinstance(value, float) and math.isnan(value):
            raise InputError(f"{key} is NaN.")
        axis.append(value)
    if not axis:
        raise InputError(f"The list of values for {key} is empty.")
    return axis


def grid(settings: Mapping[str, Any]) -> list[Settings]:
    axes = [_axis(key, given) for key, given in settings.items()]
    size = math.prod(map(len, axes))
    if size > MAX_RUNS:
        raise InputError(f"The grid has {size:,} combinations of settings, and the limit is {MAX_RUNS:,}.")
    return [dict(zip(settings, values, strict=True)) for values in itertools.product(*axes)]


def describe(settings: Settings) -> str:
    """Settings as JSON. An object such as a schedule appears by its name."""
    return json.dumps(settings, sort_keys=True, default=lambda value: getattr(value, "__name__", type(value).__name__))
