"""Where claims are hardest to meet: a few functions at three scales from many worst-case starts, and wider ones."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from gdbench import families
from gdbench._core.guarantee import Guarantee
from gdbench._core.problem import Problem
from gdbench._tracing.precision import DType
from gdbench.guarantees.descent import gradient_contraction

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
# Trees of a few hundred parameters and float32 run this long, from a few random starts.
_WIDE_HORIZON = 64
_FEW_STARTS = 4
_SHAPES = [(), (137,), (9, 14), (2, 3, 6)]
# In float32 the squares of these gradients underflow, or overflow, though the gradients and f do not.
_FLOAT32_EXTREMES = (1.1e-25, 9e22)
# Silver steps have a bound at each of these. The second is past the k at which k² overflows an int32.
_LATE_HORIZONS = (2**10 - 1, 2**16 - 1)


class Scope(NamedTuple):
    """What decides how much is run. Without guarantees the instances mostly inform, and Python's steps are dear."""

    guarantees: tuple[Guarantee, ...]
    lacks_rate: bool
    steps_in_python: bool


class Instance(NamedTuple):
    """A problem, and the family and arguments that built it.

    With `starts`, a run starts at `starts[seed]`. With `shapes`, its parameters are a list of such arrays. One that
    no family built has the `code` that does.
    """

    problem: Problem
    family: str
    arguments: dict[str, Any]
    starts: Float[np.ndarray, "seeds dim"] | None
    shapes: list[tuple[int, ...]] | None = None
    code: str = ""

    def source(self, seed: int) -> str:
        """Python that builds the problem, with this seed's start unless the family draws that."""
        if self.code:
            return self.code
        words = [f"{key}={value!r}" for key, value in self.arguments.items()]
        if self.starts is not None:
            words.append(f"x0={self.starts[seed].tolist()}")
        flat = f"gb.families.{self.family}({', '.join(words)})"
        return flat if self.shapes is None else f"gb.families.in_leaves({flat}, {self.shapes})"

    def named(self, detail: str) -> Instance:
        name = f"{self.problem.name.removesuffix(')')}, {detail})"
        return self._replace(problem=dataclasses.replace(self.problem, name=name))

    def in_leaves(self, shapes: list[tuple[int, ...]]) -> Instance:
        return self._replace(problem=families.in_leaves(self.problem, shapes), shapes=shapes)


class Stage(NamedTuple):
    steps: int
    instances: list[Instance]
    starts: int = STARTS
    dtype: DType = "float64"


def _instance(family: str, starts: ArrayLike | None, **arguments: Any) -> Instance:
    """`starts` are repeated or cut to give one for each seed. None keeps the family's own start."""
    problem = families.FAMILIES[family](**arguments)
    description = f"beta={problem.beta:.2g}"
    if "condition" in arguments:
        description = f"condition={arguments['condition']:g}, {description}"
    if "batch_size" in arguments:
        description = f"batch_size={arguments['batch_size']}, {description}"
    if problem.penalty is not None:
        description = f"{description}, {problem.penalty.name}"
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


def _silver_start(doublings: int) -> float:
    return 2 * (1 + math.sqrt(2)) ** doublings - 1


def _huber_starts() -> list[float]:
    """The starts from which gradient descent, OGM and silver steps attain their bounds, and a few others."""
    starts: set[float] = set()
    for n in (*SHORT_HORIZONS, LONG_HORIZON):
        starts |= {2 * n + 1, n + 1}  # Gradient descent's, for the gap and for the gradient.
        starts.add(ogm_theta(n) ** 2)
    starts.update(map(_silver_start, (1, 2, 3, 4, 6, 8)))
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
    return _instance("huber_valley", None, scale=ORDINARY, x0=[1e7]).named("x0=1e7")


def _trees(scale: float, dtype: DType) -> list[Instance]:
    """With a condition number of 1, any error in any coordinate breaks a bound."""
    dim = sum(map(math.prod, _SHAPES))
    trees = []
    for condition in (1.0, 10.0):
        arguments = {"dim": dim, "condition": condition, "scale": scale, "rotate": False}
        trees.append(_instance("quadratic", None, **arguments).named(f"a tree in {dtype}").in_leaves(_SHAPES))
    return trees


def _late(steps: int, arrivals: list[float]) -> Stage:
    """Gradient descent reaches the curved part of the Huber function at these steps, and a wrong step shows there.

    Two more starts attain its rate and that of silver steps, at the last step.
    """
    distances = [*arrivals, 2 * steps + 1, _silver_start(steps.bit_length())]
    instance = _instance("huber_valley", np.outer(distances, np.ones(5)), scale=ORDINARY, dim=5)
    return Stage(steps, [instance.named(f"a tree for {steps} steps").in_leaves([(), (2, 2)])], len(distances))


def _wider(scope: Scope) -> list[Stage]:
    # Gradient descent has no need to square a gradient. A line search has, so it is spared those scales.
    scales = (ORDINARY, *_FLOAT32_EXTREMES) if gradient_contraction in scope.guarantees else (ORDINARY,)
    in_float32 = [instance for scale in scales for instance in _trees(scale, "float32")]
    soon, late = _LATE_HORIZONS
    return [
        Stage(_WIDE_HORIZON, _trees(ORDINARY, "float64"), _FEW_STARTS),
        Stage(_WIDE_HORIZON, in_float32, _FEW_STARTS, "float32"),
        _late(soon, (np.arange(300, soon, 100) + 0.5).tolist()),
        _late(late, [late - 100.5]),
    ]


def on_minibatches() -> list[Stage]:
    """The plan for a method that needs minibatches."""
    starts = 3 * np.random.default_rng(0).standard_normal((STARTS, 3))
    data = {"rows": 48, "features": 3}
    return [Stage(LONG_HORIZON, [_instance("logistic", starts.round(2), data=data, l2=0.1, batch_size=12)])]


def _slope_to_a_bound(scale: float, l1: float = 0.0) -> Instance:
    """Each proximal step covers 1 + l1/β of it. The proximal rate is attained from 2N steps away."""
    distances = [2 * n * (1 + l1 / scale) for n in (*SHORT_HORIZONS, LONG_HORIZON)]
    starts = 2 + np.array([*distances, 0.5, 1e2, 1e3, 1e5])
    return _instance("huber_valley", starts, scale=scale, l1=l1, bounds=(2.0, None))


def with_penalties() -> list[Stage]:
    """The plan for a method that takes a penalty. No β is 1, so a prox that is given the wrong step shows."""
    starts = 3 * np.random.default_rng(0).standard_normal((STARTS, _DIM)).round(2)
    instances = [_slope_to_a_bound(scale, l1) for scale in (ORDINARY, TINY, HUGE) for l1 in (0.0, scale)]
    for rows in (4 * _DIM, _DIM // 2):
        lasso = _instance("lasso", starts, data={"rows": rows, "features": _DIM}, l1=0.1)
        instances.append(lasso.named(f"{rows} rows"))
    data = {"rows": 4 * _DIM, "features": _DIM}
    instances.append(_instance("logistic", starts, data=data, l2=0.02, l1=0.03, bounds=(-0.3, 1.0)))
    return [Stage(LONG_HORIZON, instances)]


def plan(scope: Scope) -> list[Stage]:
    ordinary = _at_scale(ORDINARY)
    extreme = [*_at_scale(TINY), *_at_scale(HUGE)]
    if scope.guarantees:
        stages = [Stage(LONG_HORIZON, [*ordinary, *extreme, _curved()]), Stage(MARATHON, [_distant()]), *_wider(scope)]
    else:
        ordinary = [instance for instance in ordinary if instance.family != "nesterov_chain"]
        # A rate of 1/β is absurd at the extreme scales, unless a theorem asks for it.
        few = [each for each in extreme if each.arguments.get("condition") == 10 and not scope.lacks_rate]
        stages = [Stage(LONG_HORIZON, [*ordinary, *few], _FEW_STARTS if scope.steps_in_python else STARTS)]
    return [*stages, *(Stage(steps, ordinary) for steps in SHORT_HORIZONS)]
