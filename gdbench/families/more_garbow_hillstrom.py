"""Test problems of Moré, Garbow and Hillstrom (ACM TOMS 7, 1981).

Each function gives residuals from the point and a table of data. The loss is the sum of their squares.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, Unpack

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from gdbench._core.constants import Constant, about
from gdbench._core.problem import Problem
from gdbench.families.arrays import AnyArray, Point, Scalar
from gdbench.families.base import Common, family, with_options

Name = Literal[
    "rosenbrock", "freudenstein_roth", "powell_badly_scaled", "brown_badly_scaled", "beale",
    "jennrich_sampson", "helical_valley", "bard", "gaussian", "meyer", "gulf", "box_3d", "powell_singular",
    "wood", "kowalik_osborne", "brown_dennis", "biggs_exp6", "watson", "penalty_1",
]  # fmt: skip

# One column of a problem's table of data.
Column = Float[AnyArray, " rows"]
# Each item is one residual, or a vector of them.
Residuals = list[AnyArray]


def _rosenbrock(x: Point) -> Residuals:
    return [10 * (x[1] - x[0] ** 2), 1 - x[0]]


def _freudenstein_roth(x: Point) -> Residuals:
    return [
        x[0] - 13 + ((5 - x[1]) * x[1] - 2) * x[1],
        x[0] - 29 + ((x[1] + 1) * x[1] - 14) * x[1],
    ]


def _powell_badly_scaled(x: Point) -> Residuals:
    return [1e4 * x[0] * x[1] - 1, jnp.exp(-x[0]) + jnp.exp(-x[1]) - 1.0001]


def _brown_badly_scaled(x: Point) -> Residuals:
    return [x[0] - 1e6, x[1] - 2e-6, x[0] * x[1] - 2]


def _beale(x: Point) -> Residuals:
    return [y - x[0] * (1 - x[1] ** i) for i, y in enumerate((1.5, 2.25, 2.625), 1)]


def _jennrich_sampson(x: Point, i: Column) -> Residuals:
    return [2 + 2 * i - jnp.exp(i * x[0]) - jnp.exp(i * x[1])]


def _helical_valley(x: Point) -> Residuals:
    turns = jnp.arctan2(x[1], x[0]) / (2 * np.pi)
    turns = jnp.where(turns < -0.25, turns + 1, turns)  # The paper cuts the plane along the negative second axis.
    return [10 * (x[2] - 10 * turns), 10 * (jnp.sqrt(x[0] ** 2 + x[1] ** 2) - 1), x[2]]


def _bard(x: Point, u: Column, y: Column) -> Residuals:
    return [y - x[0] - u / ((16 - u) * x[1] + jnp.minimum(u, 16 - u) * x[2])]


def _gaussian(x: Point, t: Column, y: Column) -> Residuals:
    return [x[0] * jnp.exp(-x[1] * (t - x[2]) ** 2 / 2) - y]


def _meyer(x: Point, t: Column, y: Column) -> Residuals:
    return [x[0] * jnp.exp(x[1] / (t + x[2])) - y]


def _gulf(x: Point, t: Column, y: Column) -> Residuals:
    return [jnp.exp(-(jnp.abs(y - x[1]) ** x[2]) / x[0]) - t]


def _box_3d(x: Point, t: Column) -> Residuals:
    return [jnp.exp(-t * x[0]) - jnp.exp(-t * x[1]) - x[2] * (jnp.exp(-t) - jnp.exp(-10 * t))]


def _powell_singular(x: Point) -> Residuals:
    return [
        x[0] + 10 * x[1],
        5**0.5 * (x[2] - x[3]),
        (x[1] - 2 * x[2]) ** 2,
        10**0.5 * (x[0] - x[3]) ** 2,
    ]


def _wood(x: Point) -> Residuals:
    coupling = [10**0.5 * (x[1] + x[3] - 2), (x[1] - x[3]) / 10**0.5]
    return [*_rosenbrock(x), 90**0.5 * (x[3] - x[2] ** 2), 1 - x[2], *coupling]


def _kowalik_osborne(x: Point, u: Column, y: Column) -> Residuals:
    return [y - x[0] * u * (u + x[1]) / (u * (u + x[2]) + x[3])]


def _brown_dennis(x: Point, t: Column) -> Residuals:
    exponential_part = (x[0] + t * x[1] - jnp.exp(t)) ** 2
    periodic_part = (x[2] + x[3] * jnp.sin(t) - jnp.cos(t)) ** 2
    return [exponential_part + periodic_part]


def _biggs_exp6(x: Point, t: Column) -> Residuals:
    y = jnp.exp(-t) - 5 * jnp.exp(-10 * t) + 3 * jnp.exp(-4 * t)
    model = x[2] * jnp.exp(-t * x[0]) - x[3] * jnp.exp(-t * x[1]) + x[5] * jnp.exp(-t * x[4])
    return [model - y]


def _watson(x: Point, powers: Float[AnyArray, "rows dim"], slopes: Float[AnyArray, "rows dim-1"]) -> Residuals:
    return [slopes @ x[1:] - (powers @ x) ** 2 - 1, x[0], x[1] - x[0] ** 2 - 1]


def _penalty_1(x: Point) -> Residuals:
    return [1e-5**0.5 * (x - 1), x @ x - 0.25]


class _Entry(NamedTuple):
    """A problem has either a `root`, where every residual is 0, or a `published` minimum."""

    residuals: Callable[..., Residuals]
    x0: Sequence[float]
    table: tuple[Any, ...] = ()
    root: Sequence[float] | None = None
    published: float = 0.0


def _up_to(count: int) -> Float[np.ndarray, " count"]:
    """1, 2, …, count."""
    return np.arange(1.0, count + 1)


# fmt: off
_BARD = [0.14, 0.18, 0.22, 0.25, 0.29, 0.32, 0.35, 0.39, 0.37, 0.58, 0.73, 0.96, 1.34, 2.10, 4.39]
_GAUSSIAN = [0.0009, 0.0044, 0.0175, 0.0540, 0.1295, 0.2420, 0.3521, 0.3989,
             0.3521, 0.2420, 0.1295, 0.0540, 0.0175, 0.0044, 0.0009]
_MEYER = [34780, 28610, 23650, 19630, 16370, 13720, 11540, 9744,
          8261, 7030, 6005, 5147, 4427, 3820, 3307, 2872]
_KOWALIK_OSBORNE = ([4, 2, 1, 0.5, 0.25, 0.167, 0.125, 0.1, 0.0833, 0.0714, 0.0625],
                    [0.1957, 0.1947, 0.1735, 0.16, 0.0844, 0.0627, 0.0456, 0.0342, 0.0323, 0.0235, 0.0246])
# fmt: on
_GULF_TIMES = _up_to(99) / 100
_GULF = (_GULF_TIMES, 25 + (-50 * np.log(_GULF_TIMES)) ** (2 / 3))
_POWERS = np.vander(_up_to(29) / 29, 6, increasing=True)
_POWER_SLOPES = _POWERS[:, :-1] * _up_to(5)

_PROBLEMS: dict[Name, _Entry] = {
    "rosenbrock": _Entry(_rosenbrock, x0=(-1.2, 1), root=(1, 1)),
    "freudenstein_roth": _Entry(_freudenstein_roth, x0=(0.5, -2), root=(5, 4)),
    "powell_badly_scaled": _Entry(_powell_badly_scaled, x0=(0, 1), root=(1.0981593296998174e-5, 9.106146739866524)),
    "brown_badly_scaled": _Entry(_brown_badly_scaled, x0=(1, 1), root=(1e6, 2e-6)),
    "beale": _Entry(_beale, x0=(1, 1), root=(3, 0.5)),
    "jennrich_sampson": _Entry(_jennrich_sampson, x0=(0.3, 0.4), table=(_up_to(10),), published=124.362),
    "helical_valley": _Entry(_helical_valley, x0=(-1, 0, 0), root=(1, 0, 0)),
    "bard": _Entry(_bard, x0=(1, 1, 1), table=(_up_to(15), _BARD), published=8.214877e-3),
    "gaussian": _Entry(_gaussian, x0=(0.4, 1, 0), table=(4 - _up_to(15) / 2, _GAUSSIAN), published=1.12793e-8),
    "meyer": _Entry(_meyer, x0=(0.02, 4000, 250), table=(45 + 5 * _up_to(16), _MEYER), published=87.9458),
    "gulf": _Entry(_gulf, x0=(5, 2.5, 0.15), table=_GULF, root=(50, 25, 1.5)),
    "box_3d": _Entry(_box_3d, x0=(0, 10, 20), table=(_up_to(10) / 10,), root=(1, 10, 1)),
    "powell_singular": _Entry(_powell_singular, x0=(3, -1, 0, 1), root=(0, 0, 0, 0)),
    "wood": _Entry(_wood, x0=(-3, -1, -3, -1), root=(1, 1, 1, 1)),
    "kowalik_osborne": _Entry(
        _kowalik_osborne, x0=(0.25, 0.39, 0.415, 0.39), table=_KOWALIK_OSBORNE, published=3.07505e-4
    ),
    "brown_dennis": _Entry(_brown_dennis, x0=(25, 5, -5, -1), table=(_up_to(20) / 5,), published=85822.2),
    "biggs_exp6": _Entry(_biggs_exp6, x0=(1, 2, 1, 1, 1, 1), table=(_up_to(13) / 10,), root=(1, 10, 1, 5, 4, 3)),
    "watson": _Entry(_watson, x0=(0,) * 6, table=(_POWERS, _POWER_SLOPES), published=2.28767e-3),
    "penalty_1": _Entry(_penalty_1, x0=(1, 2, 3, 4), published=2.24997e-5),
}


def _sum_of_squares(residuals: Callable[..., Residuals], x: Point, table: tuple[AnyArray, ...]) -> Scalar:
    return sum(jnp.sum(group**2) for group in residuals(x, *table))


@family
def mgh(problem: Name = "rosenbrock", **options: Unpack[Common]) -> Problem:
    """The Moré-Garbow-Hillstrom test problems, from their standard starts. None has a beta.

    f(x) = Σ r_i(x)², for the problem's residuals r_i.

    Args:
        problem: Its name, such as "rosenbrock", "beale" or "wood".
        **options: Those of every family: `name`, `x0`, `noise`, `monitors`, `beta`, `mu` and `f_star`.

    >>> import gdbench as gb
    >>> gb.families.mgh("wood")
    Problem('mgh(problem=wood)', dim=4, f_star=0)
    """
    entry = _PROBLEMS[problem]
    if entry.root:
        x_star = list(entry.root)
        f_star = Constant(0.0, "exact")
    else:
        x_star = None
        f_star = Constant(entry.published, "estimated", about(entry.published).uncertainty)
    built = Problem(
        partial(_sum_of_squares, entry.residuals),
        list(entry.x0),
        data=tuple(np.array(column, dtype=float) for column in entry.table),
        f_star=f_star,
        x_star=x_star,
    )
    return with_options(built, **options)
