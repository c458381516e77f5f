"""Where claims are hardest to meet: a few functions at three scales, each from many worst-case starts."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from gdbench import families
from gdbench._core.problem import Problem

STARTS = 32
# A bound at step N is attained from a start made for that N, and some methods must be told N in advance.
SHORT_HORIZONS = (1, 2, 3, 4, 7, 15)
LONG_HORIZON = 256
MARATHON = 16_384
# The three values of beta. None is a power of two, so that products really round.
ORDINARY = 3.0
TINY = 1.1e-12
HUGE = 9e11
_DIM = 9


class Instance(NamedTuple):
    """A problem, and the family and arguments that built it. With `starts`, a run starts at `starts[seed]`."""

    problem: Problem
    family: str
    arguments: dict[str, Any]
    starts: Float[np.ndarray, "seeds dim"] | None

    def source(self, seed: int) -> str:
        """Python that builds the problem with this seed's start."""
        words = [f"{key}={value!r}" for key, value in self.arguments.items()]
        if self.starts is not None:
            words.append(f"x0={self.starts[seed].tolist()}")
        return f"gb.families.{self.family}({', '.join(words)})"


def _instance(family: str, starts: ArrayLike | None, **arguments: Any) -> Instance:
    """`starts` are repeated or cut to give one for each seed. None keeps the family's own start."""
    problem = families.FAMILIES[family](**arguments)
    description = f"beta={problem.beta:.2g}"
    if "condition" in arguments:
        description = f"condition={arguments['condition']:g}, {description}"
    if "batch_size" in arguments:
        description = f"batch_size={arguments['batch_size']}, {description}"
    problem = dataclasses.replace(problem, name=f"{family}({description})")
    if starts is None:
        return Instance(problem, family, arguments, None)
    start_by_seed = np.resize(np.array(starts, float), (STARTS, problem.dim))
    problem = dataclasses.replace(problem, x0=start_by_seed[0], start=start_by_seed.__getitem__)
    return Instance(problem, family, arguments, start_by_seed)


def _quadratic(**arguments: Any) -> Instance:
    """A diagonal quadratic, started on each eigenvector, on worst-case mixtures of them, and at random."""
    eigenvalues = families.quadratic(rotate=False, **arguments).data.A
    rank = np.argsort(np.argsort(eigenvalues))
    is_extreme = (rank == 0) | (rank == _DIM - 1)
    weights = np.where(is_extreme, math.sqrt(0.5), 1)
    starts = [*np.eye(_DIM), np.ones(_DIM)]
    # Starts whose gradient lies on every n-th eigenvalue. With only the two ends this is exact line search's worst
    # case, and on a Chebyshev spectrum each is the worst for conjugate gradients at one step.
    for n in (8, 4, 2, 1):
        gradient = np.where(rank % n == 0, weights, 0.0) * eigenvalues.min()
        starts.append(gradient / eigenvalues)
    random_starts = np.random.default_rng(0).standard_normal((STARTS - len(starts), _DIM))
    starts.extend(random_starts.round(2))
    return _instance("quadratic", starts, rotate=False, **arguments)


def ogm_theta(steps: int) -> float:
    """θ_N of the optimised gradient method, whose worst gap after N steps is βR²/(2θ_N²)."""
    theta = 1.0
    for k in range(1, steps + 1):
        growth = 8 if k == steps else 4
        theta = (1 + math.sqrt(1 + growth * theta**2)) / 2
    return theta


def _huber_starts() -> list[float]:
    """The starts from which gradient descent, OGM and silver steps attain their bounds, and a few others."""
    starts: set[float] = set()
    for n in (*SHORT_HORIZONS, LONG_HORIZON):
        starts |= {2 * n + 1, n + 1}  # Gradient descent's, for the gap and for the gradient.
        starts.add(ogm_theta(n) ** 2)
    for doublings in (1, 2, 3, 4, 6, 8):
        starts.add(2 * (1 + math.sqrt(2)) ** doublings - 1)
    starts |= {0.5, 1e2, 1e3, 1e5, 1e7}
    return sorted(starts)


def _at_scale(scale: float) -> list[Instance]:
    """The instances whose beta is about `scale`."""
    # After N gradient steps the curvature beta/(2N + 1) is the worst.
    fractions = (0.1, 1 / 9, 1 / 7, 1 / 5, 1 / 3, 1 / 2, 2 / 3, 0.9, 1)
    spread_starts = np.geomspace(0.5, 1e3, STARTS).round(2)
    sawtooth_starts = [*range(2, 18), *np.arange(1.3, 12, 0.7).round(1)]
    lessard_starts = [3.3, 3.07, 3.46, 3.0, 3.5, *np.linspace(-6.1, 6.9, 27).round(2)]
    return [
        _quadratic(dim=_DIM, condition=1.0, spectrum="chebyshev", scale=scale),
        _quadratic(dim=_DIM, condition=10.0, spectrum="chebyshev", scale=scale),
        _quadratic(dim=_DIM, condition=1e3, spectrum="chebyshev", scale=scale),
        # At the ordinary scale beta is 2, where a step of 1 bounces for ever unless a line search rejects it.
        _quadratic(dim=_DIM, condition=2.0, spectrum="chebyshev", scale=scale / 1.5),
        _quadratic(dim=_DIM, condition=1e6, scale=scale),
        _quadratic(eigenvalues=[scale * fraction for fraction in fractions]),
        _instance("huber_valley", _huber_starts(), scale=scale),
        _instance("huber_valley", spread_starts, scale=scale, condition=10.0),
        _instance("huber_valley", spread_starts, scale=scale, condition=1e4),
        _instance("sawtooth", sawtooth_starts, scale=scale),
        _instance("lessard", lessard_starts, scale=scale / 25),
        _instance("nesterov_chain", None, scale=scale),
    ]


def _curved() -> Instance:
    """A function that is quadratic on no ray, so that a line search has to iterate."""
    starts = 3 * np.random.default_rng(0).standard_normal((STARTS, 3))
    return _instance("logistic", starts.round(2), data={"rows": 12, "features": 3}, l2=0.02)


def _distant() -> Instance:
    """A start so far out that momentum builds for thousands of steps, and shows a step that is 0.1% too long."""
    instance = _instance("huber_valley", None, scale=ORDINARY, x0=[1e7])
    renamed = dataclasses.replace(instance.problem, name="huber_valley(beta=3, x0=1e7)")
    return instance._replace(problem=renamed)


def on_minibatches() -> dict[int, list[Instance]]:
    """The plan for a method that needs minibatches."""
    starts = 3 * np.random.default_rng(0).standard_normal((STARTS, 3))
    data = {"rows": 48, "features": 3}
    return {LONG_HORIZON: [_instance("logistic", starts.round(2), data=data, l2=0.1, batch_size=12)]}


def plan() -> dict[int, list[Instance]]:
    """The instances to run for each number of steps."""
    ordinary = _at_scale(ORDINARY)
    by_steps = {
        LONG_HORIZON: [*ordinary, *_at_scale(TINY), *_at_scale(HUGE), _curved()],
        MARATHON: [_distant()],
    }
    for steps in SHORT_HORIZONS:
        by_steps[steps] = ordinary
    return by_steps
