"""Models that multiply matrices of parameters. Their curvature is unbounded, so none has a beta."""

from functools import partial
from itertools import pairwise
from typing import Annotated, Any, Literal, Unpack

import jax.numpy as jnp
import numpy as np
from pydantic import Field

from gdbench._core.constants import Constant
from gdbench._core.problem import Problem
from gdbench._support.machine import require_memory
from gdbench._support.validation import Count, Dimension, NonNegative, Real, Seed
from gdbench.errors import InputError
from gdbench.families import losses as terms
from gdbench.families.arguments import Source
from gdbench.families.base import Common, family, gaussian_start, with_options
from gdbench.families.data_options import OnData, one_hot, problem_options, read, row_size
from gdbench.families.losses import Examples
from gdbench.families.operators import as_features
from gdbench.families.spectra import shaped


def _factorization_loss(factors: tuple[Any, Any], target: Any) -> Any:
    left, right = factors
    return jnp.sum((left @ right - target) ** 2) / 2


def _factorization_start(rows: int, columns: int, rank: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    both = gaussian_start(np.zeros((rows + columns, rank)), 1 / np.sqrt(rows + columns), seed)
    return both[:rows], both[rows:].T


@family
def matrix_factorization(
    rows: Dimension = 30,
    columns: Dimension = 20,
    rank: Count = 4,
    condition: Annotated[Real, Field(ge=1)] = 10.0,
    seed: Seed = 0,
    **options: Unpack[Common],
) -> Problem:
    """‖UV − M‖²/2 over two matrices, for a random M of that rank.

    The singular values of M fall geometrically from 1 to 1/condition.
    """
    if rank > min(rows, columns):
        raise InputError(f"rank = {rank} is more than a {rows} x {columns} matrix can have.")
    require_memory(40.0 * rows * columns, f"Factorising a {rows:,} x {columns:,} matrix", "Make it smaller.")
    generator = np.random.default_rng(seed)
    roots = np.sqrt(shaped("geometric", rank, condition, 1.0))
    left, right = (np.linalg.qr(generator.standard_normal((size, rank)))[0] * roots for size in (rows, columns))
    start = partial(_factorization_start, rows, columns, rank)
    problem = Problem(
        _factorization_loss,
        start(0),
        data=left @ right.T,
        start=start,
        f_star=Constant(0.0, "exact"),
        x_star=(left, right.T),
    )
    return with_options(problem, **options)


def _network_loss(term: terms.Term, layers: list[dict[str, Any]], data: Examples) -> Any:
    first, *others = layers
    signal = (data.X @ first["weights"]).T + first["bias"][:, None]
    for layer in others:
        signal = layer["weights"].T @ jnp.tanh(signal) + layer["bias"][:, None]
    values, _ = term.evaluate(signal, data.y.T, data.width, jnp)
    return jnp.mean(values) + data.weight / 2 * sum(jnp.sum(layer["weights"] ** 2) for layer in layers)


def _network_start(widths: tuple[int, ...], input_size: float, seed: int) -> list[dict[str, np.ndarray]]:
    """Each layer's inputs to tanh are about 1, whatever the units of the features."""
    generator = np.random.default_rng([seed, 1])
    sizes = [input_size, *np.sqrt(widths[1:-1])]
    return [
        {"weights": generator.standard_normal(shape) / size, "bias": np.zeros(shape[1])}
        for shape, size in zip(pairwise(widths), sizes, strict=True)
    ]


@family
def network(
    data: Source,
    task: Literal["classification", "regression"] = "classification",
    width: Dimension = 16,
    depth: Annotated[Count, Field(le=100)] = 1,
    l2: NonNegative = 1e-4,
    **options: Unpack[OnData],
) -> Problem:
    """A small tanh network with `depth` hidden layers, under cross-entropy or half the squared error.

    The parameters are a list with a "weights" matrix and a "bias" for each layer. `l2` penalises the weights.
    """
    X, dataset = read(data, options)
    if task == "classification":
        term, y = terms.CROSS_ENTROPY, one_hot(dataset)
    else:
        term, y = terms.SQUARE, dataset.numeric_target()[:, None]
    widths = (X.shape[1], *[width] * depth, y.shape[1])
    numbers = sum((X.shape[0] + inputs) * outputs for inputs, outputs in pairwise(widths))
    require_memory(40.0 * numbers, f"A network of width {width:,} and depth {depth}", "Make it smaller.")
    start = partial(_network_start, widths, row_size(X))
    problem = Problem(partial(_network_loss, term), start(0), data=Examples(as_features(X), y, l2), start=start)
    return with_options(problem, **problem_options(options))
