"""A method's settings: rules for each problem, ranges to tune, and the grid of their combinations."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import StrictBool

from gdbench._core.constants import CONSTANTS
from gdbench._core.oracle import Skip
from gdbench._core.problem import Problem
from gdbench._support.validation import MAX_RUNS, Real, checked
from gdbench._tracing.precision import is_key
from gdbench.errors import InputError, one_line

Settings = dict[str, Any]

# The learning rate with which a method is built or traced before tuning has chosen one.
STAND_IN_RATE = 1.0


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


class tune(per_problem):
    """A setting that is searched for between two bounds, together with any learning rate.

    A range such as (0, 0.99) is searched more finely towards 1, as a momentum needs. Where nothing is tuned, as in
    `gb.verify`, the setting takes the middle of its range.

    Args:
        low, high: The bounds.
        log: Whether to search evenly in the logarithm.
        whole: Whether the values are ints, as a memory size is.

    >>> import gdbench as gb, optax
    >>> gb.from_optax(optax.sgd, learning_rate=0.1, momentum=gb.tune(0, 0.99)).tuned
    True
    """

    low: float
    high: float
    log: bool
    whole: bool

    def __init__(self, low: float, high: float, log: bool = False, whole: bool = False) -> None:
        for name, value in (("low", low), ("high", high)):
            checked(f"tune's {name}", value, Real)
        if not low < high or (checked("tune's log", log, StrictBool) and low <= 0):
            raise InputError(f"tune({low}, {high}) is not valid: it needs low < high, and with log=True also 0 < low.")
        if whole and (low % 1 or high % 1):
            raise InputError(f"tune({low}, {high}) is not valid: with whole=True the bounds must be whole numbers.")
        vars(self).update(low=low, high=high, log=log, whole=checked("tune's whole", whole, StrictBool))

    def rule(self, _: Any) -> float:
        return self.at(0.5)

    def __repr__(self) -> str:
        flags = [f", {name}=True" for name in ("log", "whole") if getattr(self, name)]
        return f"tune({self.low}, {self.high}{''.join(flags)})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tune) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    @property
    def _is_decay(self) -> bool:
        return self.low >= 0 and 0.9 <= self.high < 1 and not self.log

    def _even(self, value: float) -> float:
        """The value on the scale that is searched evenly."""
        if self.log:
            return math.log(value)
        return math.sqrt(1 - value) if self._is_decay else value

    def share_of(self, value: float) -> float:
        return (self._even(value) - self._even(self.low)) / (self._even(self.high) - self._even(self.low))

    def at(self, share: float) -> float:
        """The value at this share of the range, to four digits of what varies."""
        even = float((1 - share) * self._even(self.low) + share * self._even(self.high))
        if self.log:
            value = float(f"{math.exp(even):.4g}")
        elif self._is_decay:
            value = round(1 - even**2, 3 - math.floor(math.log10(even**2)))
        else:
            value = round(even, 3 - math.floor(math.log10(self.high - self.low)))
        within = min(max(value, self.low), self.high)
        return round(within) if self.whole else float(within)


# The settings that were given as `gb.tune`, by name.
type Ranges = dict[str, tune]


def middles(settings: Mapping[str, Any]) -> Settings:
    """The middle of each setting that is a range. It stands in until tuning has chosen a value."""
    return {name: value.at(0.5) for name, value in settings.items() if isinstance(value, tune)}


class _View:
    """A problem that notes which of its constants are read."""

    def __init__(self, problem: Problem, steps: int, read: set[str]) -> None:
        self._problem, self._read, self.steps = problem, read, steps

    def __getattr__(self, name: str) -> Any:
        if name in CONSTANTS or name == "x_star":
            self._read.add(name)
        return getattr(self._problem, name)


def resolved(key: str, value: Any, problem: Problem, steps: int, read: set[str]) -> Any:
    """The setting with its rules worked out on a problem. `read` gains the constants that they were given."""
    if isinstance(value, list):
        return [resolved(key, item, problem, steps, read) for item in value]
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
        if isinstance(value, tune) and value is not given:
            raise InputError(f"{key} has gb.tune inside a list. Give it a grid or one range.")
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
