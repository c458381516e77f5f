"""Where claims are hardest to meet: a few functions at three scales, each from many worst-case starts."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from gdbench import families
from gdbench._core.problem import Problem

STARTS = 32
# A bound at step N is attained from a start made for that N, and some methods must be told N in advance.
SHORT_HORIZONS = (1, 2, 3, 4, 7, 15)
LONG_HORIZON = 256
MARATHON = 16_384
# No powers of two, so that products really round.
ORDINARY, TINY, HUGE = 3.0, 1.1e-12, 9e11
_DIM = 9


class Instance(NamedTuple):
    """`problem` starts at `starts[seed]`. `call` rebuilds it but for the start."""

    problem: Problem
    call: str
    starts: np.ndarray | None

    def source(self, seed: int) -> str:
        start = "" if self.starts is None else f", x0={self.starts[seed].tolist()}"
        return f"gb.families.{self.call}{start})"


def _instance(family: str, starts: Any, **arguments: Any) -> Instance:
    problem = families.FAMILIES[family](**arguments)
    condition = f"condition={arguments['condition']:g}, " if "condition" in arguments else ""
    problem = dataclasses.replace(problem, name=f"{family}({condition}beta={problem.beta:.2g})")
    if starts is not None:
        starts = np.resize(np.array(starts, float), (STARTS, problem.dim))
        problem = dataclasses.replace(problem, x0=starts[0], start=starts.__getitem__)
    return Instance(problem, f"{family}({', '.join(f'{key}={value!r}' for key, value in arguments.items())}", starts)


def _quadratic(**arguments: Any) -> Instance:
    values = families.quadratic(rotate=False, **arguments).data.A
    rank = np.argsort(np.argsort(values))
    ends = (rank == 0) | (rank == _DIM - 1)
    starts = [*np.eye(_DIM), np.ones(_DIM)]
    # Gradients on every n-th eigenvalue. With only the two ends this is exact line search's worst case, and on a
    # Chebyshev spectrum each is the worst for conjugate gradients at one step.
    starts += [(rank % n == 0) * np.where(ends, math.sqrt(0.5), 1) * values.min() / values for n in (8, 4, 2, 1)]
    starts += list(np.random.default_rng(0).standard_normal((STARTS - len(starts), _DIM)).round(2))
    return _instance("quadratic", starts, rotate=False, **arguments)


def ogm_theta(steps: int) -> float:
    theta = 1.0
    for k in range(1, steps + 1):
        theta = (1 + math.sqrt(1 + (8 if k == steps else 4) * theta**2)) / 2
    return theta


def _huber_starts() -> list[float]:
    horizons = (*SHORT_HORIZONS, LONG_HORIZON)
    gradient_descent = [start for n in horizons for start in (2 * n + 1, n + 1)]
    silver = [2 * (1 + math.sqrt(2)) ** j - 1 for j in (1, 2, 3, 4, 6, 8)]
    others = (0.5, 1e2, 1e3, 1e5, 1e7)
    return sorted({*gradient_descent, *silver, *(ogm_theta(n) ** 2 for n in horizons), *others})


def _at_scale(scale: float) -> list[Instance]:
    """The instances whose beta is about `scale`."""
    # After N gradient steps the curvature beta/(2N + 1) is the worst.
    fractions = (0.1, 1 / 9, 1 / 7, 1 / 5, 1 / 3, 1 / 2, 2 / 3, 0.9, 1)
    nonquadratic = [*np.geomspace(0.5, 1e3, STARTS).round(2)]
    return [
        *(_quadratic(dim=_DIM, condition=kappa, spectrum="chebyshev", scale=scale) for kappa in (1.0, 10.0, 1e3)),
        # At the ordinary scale beta is 2, where a step of 1 bounces for ever unless a line search rejects it.
        _quadratic(dim=_DIM, condition=2.0, spectrum="chebyshev", scale=scale / 1.5),
        _quadratic(dim=_DIM, condition=1e6, scale=scale),
        _quadratic(eigenvalues=[scale * fraction for fraction in fractions]),
        _instance("huber_valley", _huber_starts(), scale=scale),
        _instance("huber_valley", nonquadratic, scale=scale, condition=10.0),
        _instance("huber_valley", nonquadratic, scale=scale, condition=1e4),
        _instance("sawtooth", [*range(2, 18), *np.arange(1.3, 12, 0.7).round(1)], scale=scale),
        _instance("lessard", [3.3, 3.07, 3.46, 3.0, 3.5, *np.linspace(-6.1, 6.9, 27).round(2)], scale=scale / 25),
        _instance("nesterov_chain", None, scale=scale),
    ]


def _curved() -> Instance:
    """A function that is quadratic on no ray, so that a line search has to iterate."""
    starts = 3 * np.random.default_rng(0).standard_normal((STARTS, 3))
    return _instance("logistic", starts.round(2), data={"rows": 12, "features": 3}, l2=0.02)


def _distant() -> Instance:
    """A start so far out that momentum builds for thousands of steps, and shows a step that is 0.1% too long."""
    instance = _instance("huber_valley", None, scale=ORDINARY, x0=[1e7])
    return instance._replace(problem=dataclasses.replace(instance.problem, name="huber_valley(beta=3, x0=1e7)"))


def plan() -> dict[int, list[Instance]]:
    """The instances to run for each number of steps."""
    ordinary = _at_scale(ORDINARY)
    every = [*ordinary, *_at_scale(TINY), *_at_scale(HUGE), _curved()]
    return {LONG_HORIZON: every, MARATHON: [_distant()]} | dict.fromkeys(SHORT_HORIZONS, ordinary)
