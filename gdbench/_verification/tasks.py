"""The easy problems on which the laws are tried: bowls over trees of parameters, or gradients that are fed in."""

import functools
import math
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from gdbench._core.facts import Facts
from gdbench._core.layout import Layout
from gdbench._core.problem import Problem

Vector = Float[np.ndarray, " dim"]
Precision = Literal["float64", "float32", "bfloat16"]

_CONDITION = 4


def _of_shape(*shape: int) -> np.ndarray:
    return np.broadcast_to(0.0, shape)


# An axis of length 1 is easily lost, or broadcast.
_ODD_LEAVES = {"column": _of_shape(5, 1), "kernel": _of_shape(3, 3, 1, 4)}


class Tree(Enum):
    """The layouts of the parameters. Those of matrices alone are for a method that takes nothing else."""

    MIXED = Layout.of(
        {
            "layers": [{"wide": _of_shape(3, 7)}, (_of_shape(6, 2), _of_shape(2, 3, 4))],
            "scalar": _of_shape(),
            "vector": _of_shape(80),
        }
    )
    FLAT = Layout.of(_of_shape(138))
    SMALL = Layout.of({"first": _of_shape(2, 3), "second": _of_shape(2, 3)})
    MEDIUM = Layout.of({"matrix": _of_shape(130, 3), "vector": _of_shape(1100), **_ODD_LEAVES})
    LARGE = Layout.of({"matrix": _of_shape(130, 140), "vector": _of_shape(70_000), **_ODD_LEAVES})
    MATRICES = Layout.of({"tall": _of_shape(18, 2), "wide": _of_shape(6, 17)})
    LARGE_MATRIX = Layout.of({"matrix": _of_shape(130, 140)})

    @property
    def leaves(self) -> dict[str, slice]:
        """Where each leaf is in the flat vector, by its path, such as "['layers'][0]['wide']"."""
        spans = {}
        start = 0
        for path, leaf in jax.tree.leaves_with_path(self.value.unflatten(np.empty(self.value.dim))):
            spans[jax.tree_util.keystr(path)] = slice(start, start + leaf.size)
            start += leaf.size
        return spans


class Bowl(NamedTuple):
    """f(x) = Σ curvature·h(x − centre) + tilt·x + offset, and NaN wherever that sum of h is above `ceiling`.

    h(u) is u²/2, with a share `bend` of it replaced by √(1 + u²) − 1.
    """

    curvature: Any
    centre: Any
    tilt: Any
    offset: Any = 0.0
    ceiling: Any = math.inf
    bend: Any = 0.0

    def height(self, x: Any, xp: Any = np) -> Any:
        u = x - self.centre
        bent = u * u / (xp.sqrt(1 + u * u) + 1)
        return xp.sum(self.curvature * ((1 - self.bend) * u * u / 2 + self.bend * bent), axis=-1)

    def evaluate(self, x: Any, xp: Any = np) -> tuple[Any, Any]:
        """The value and the gradient, rounded to the precision of x only at the end."""
        point = x.astype(self.centre.dtype)
        u = point - self.centre
        height = self.height(point, xp)
        value = height + self.tilt @ point + self.offset
        gradient = self.curvature * u * (1 - self.bend + self.bend / xp.sqrt(1 + u * u)) + self.tilt
        poison = xp.where(height > self.ceiling, xp.nan, 0)
        return (value + poison).astype(x.dtype), (gradient + poison).astype(x.dtype)

    def hessian_product(self, x: Vector, direction: Vector) -> Vector:
        u = x - self.centre
        return self.curvature * (1 - self.bend + self.bend * (1 + u * u) ** -1.5) * direction


class Pace(NamedTuple):
    """How boldly a method steps: by its `rate`, or where that is fixed, by the bowl's `beta` and its `distance`."""

    rate: float | None = None
    beta: float = 1.0
    distance: float = 1.0

    def __str__(self) -> str:
        if self.rate is not None:
            return f"at the rate {self.rate:.3g}"
        return f"with beta = {self.beta:g} and x near {self.distance:g}"


@dataclass(frozen=True, eq=False)
class Task:
    """One run. With `fed`, the method gets those gradients in turn, wherever it asks for one.

    `beta` and `mu` are what a method is told, even where the bowl has been made flat.
    """

    tree: Tree
    x0: Vector
    bowl: Bowl
    beta: float
    mu: float
    steps: int
    rate: float | None = None
    dtype: Precision = "float64"
    seed: int = 0
    fed: Float[np.ndarray, "steps+1 dim"] | None = None

    @staticmethod
    def at(pace: Pace, tree: Tree, steps: int) -> Task:
        """Each coordinate has to shrink or grow by half, so neither weight decay nor a change of sign is of use."""
        random = np.random.default_rng(0)
        dim = tree.value.dim
        x0 = pace.distance * random.choice([-1, 1], dim) * random.uniform(1, 2, dim)
        centre = x0 * random.choice([0.5, 1.5], dim)
        curvature = pace.beta * random.uniform(1 / _CONDITION, 1, dim)
        bowl = Bowl(curvature, centre, np.zeros(dim))
        return Task(tree, x0, bowl, pace.beta, pace.beta / _CONDITION, steps, pace.rate)

    def with_bowl(self, **changes: Any) -> Task:
        return replace(self, bowl=self.bowl._replace(**changes))

    def scaled(self, factor: float) -> Task:
        """With f multiplied by a constant."""
        steeper = self.with_bowl(curvature=factor * self.bowl.curvature)
        return replace(steeper, beta=factor * self.beta, mu=factor * self.mu)

    def bowl_at(self, evaluation: int) -> Bowl:
        """The loss that the method sees once it has had this many gradients."""
        if self.fed is None:
            return self.bowl
        gradient = self.fed[min(evaluation, len(self.fed) - 1)]
        return self.bowl._replace(curvature=np.zeros_like(gradient), tilt=gradient)

    @property
    def numpy_dtype(self) -> np.dtype:
        return jnp.dtype(self.dtype)

    @property
    def facts(self) -> Facts:
        constants = {"beta": self.beta, "mu": self.mu, "pl": self.mu, "f_star": self.bowl.offset}
        return Facts(len(self.x0), has_minimiser=True, quadratic=not self.bowl.bend, **constants)

    @functools.cached_property
    def problem(self) -> Problem:
        """What a `per_problem` rule is shown."""
        layout = self.tree.value
        return Problem(
            lambda x: self.bowl.evaluate(layout.flatten(x), jnp)[0],
            layout.unflatten(self.x0),
            name="a bowl",
            x_star=layout.unflatten(self.bowl.centre),
            beta=self.beta,
            mu=self.mu,
            f_star=self.bowl.offset,
            quadratic=not self.bowl.bend,
        )


class Path(NamedTuple):
    """A run's iterates, from x₀. A method that stops by itself stays where it is, and one that fails is NaN from there.

    Attributes:
        values, gradients: How many it has evaluated.
        reads_curvature: Whether it took a Hessian product.
        error: What it raised, if anything.
    """

    task: Task
    x: Float[np.ndarray, "steps+1 dim"]
    values: int = 0
    gradients: int = 0
    reads_curvature: bool = False
    error: str = ""

    @property
    def gaps(self) -> Float[np.ndarray, " steps+1"]:
        """As shares of the first. They are infinite where x is not finite."""
        heights = self.task.bowl.height(self.x)
        return np.nan_to_num(heights / heights[0], nan=np.inf, posinf=np.inf)

    @property
    def fault(self) -> str:
        """Its error or its first iterate that is not finite, or "" if it has neither."""
        is_finite = np.isfinite(self.x)
        if is_finite.all():
            return ""
        step = int(is_finite.all(axis=1).argmin())
        if self.error:
            return f"step {step} fails: {self.error}"
        leaf = next(name for name, span in self.task.tree.leaves.items() if not is_finite[step, span].all())
        return f"x{leaf} is not finite after step {step}"
