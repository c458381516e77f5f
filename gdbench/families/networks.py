"""Models that multiply matrices of parameters. Their curvature is unbounded, so none has a beta."""

from functools import partial
from itertools import pairwise
from typing import Annotated, Literal, TypedDict, Unpack

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from pydantic import Field

from gdbench._core.constants import Constant
from gdbench._core.problem import Problem
from gdbench._support.machine import require_memory
from gdbench._support.validation import Count, Dimension, NonNegative, Real, Seed
from gdbench.errors import InputError
from gdbench.families import losses as terms
from gdbench.families.arguments import Source
from gdbench.families.arrays import AnyArray, Scalar
from gdbench.families.base import Common, family, gaussian_start, with_options
from gdbench.families.data_options import OnData, data_fields, problem_options, read, row_size
from gdbench.families.losses import Examples
from gdbench.families.spectra import shaped
from gdbench.families.targets import share_right

Factors = tuple[Float[AnyArray, "rows rank"], Float[AnyArray, "rank columns"]]


def _factorization_loss(factors: Factors, target: Float[AnyArray, "rows columns"]) -> Scalar:
    left, right = factors
    return jnp.sum((left @ right - target) ** 2) / 2


def _factorization_start(rows: int, columns: int, rank: int, seed: int) -> Factors:
    origin = np.zeros((rows + columns, rank))
    stacked = gaussian_start(origin, 1 / np.sqrt(rows + columns), seed)
    return stacked[:rows], stacked[rows:].T


def _orthonormal_columns(generator: np.random.Generator, size: int, rank: int) -> Float[np.ndarray, "size rank"]:
    return np.linalg.qr(generator.standard_normal((size, rank))).Q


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

    Args:
        rows: The number of rows of M and of U.
        columns: The number of columns of M and of V.
        rank: The rank of M, which is also the inner size of UV.
        condition: M's largest singular value over its least nonzero one.
        seed: Picks M.
        **options: Those of every family: `name`, `x0`, `noise`, `monitors`, `beta`, `mu` and `f_star`.

    >>> import gdbench as gb
    >>> U, V = gb.families.matrix_factorization(rows=5, columns=4, rank=2).x0
    >>> U.shape, V.shape
    ((5, 2), (2, 4))
    """
    if rank > min(rows, columns):
        raise InputError(f"rank = {rank} is more than a {rows} x {columns} matrix can have.")
    require_memory(40.0 * rows * columns, f"Factorising a {rows:,} x {columns:,} matrix", "Make it smaller.")
    generator = np.random.default_rng(seed)
    singular_values = shaped("geometric", rank, condition, 1.0)
    left = _orthonormal_columns(generator, rows, rank) * np.sqrt(singular_values)
    right = _orthonormal_columns(generator, columns, rank) * np.sqrt(singular_values)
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


class Layer(TypedDict):
    weights: Float[AnyArray, "inputs outputs"]
    bias: Float[AnyArray, " outputs"]


def _network_scores(layers: list[Layer], data: Examples) -> Float[AnyArray, "outputs rows"]:
    first, *others = layers
    signal = (data.X @ first["weights"]).T + first["bias"][:, None]
    for layer in others:
        signal = layer["weights"].T @ jnp.tanh(signal) + layer["bias"][:, None]
    return signal


def _network_accuracy(layers: list[Layer], data: Examples) -> Scalar:
    return share_right(_network_scores(layers, data), data.y.T)


def _network_loss(term: terms.Term, layers: list[Layer], data: Examples) -> Scalar:
    values, _ = term.evaluate(_network_scores(layers, data), data.y.T, data.width, jnp)
    misfit = jnp.mean(values)
    penalty = data.weight / 2 * sum(jnp.sum(layer["weights"] ** 2) for layer in layers)
    return misfit + penalty


def _network_start(widths: tuple[int, ...], input_size: float, seed: int) -> list[Layer]:
    """Each layer's inputs to tanh are about 1, whatever the units of the features."""
    generator = np.random.default_rng([seed, 1])
    input_lengths = [input_size, *np.sqrt(widths[1:-1])]
    layers = []
    for (inputs, outputs), length in zip(pairwise(widths), input_lengths, strict=True):
        weights = generator.standard_normal((inputs, outputs)) / length
        layers.append(Layer(weights=weights, bias=np.zeros(outputs)))
    return layers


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

    The parameters are a list with a "weights" matrix and a "bias" for each layer.

    Args:
        data: A file, "sklearn:NAME", an `(X, y)` tuple, a DataFrame, or settings for generated data.
        task: "classification" for cross-entropy, or "regression" for half the squared error.
        width: The number of units in each hidden layer.
        depth: The number of hidden layers.
        l2: Adds l2·‖W‖²/2 for each matrix of weights. Biases are not penalised.
        **options: Those of every family, `batch_size`, `sampling`, `held_out`, and how to read the data.

    >>> import gdbench as gb
    >>> problem = gb.families.network({"rows": 10, "features": 3}, task="regression", width=4)
    >>> [layer["weights"].shape for layer in problem.x0]
    [(3, 4), (4, 1)]
    """
    if task == "classification":
        term = terms.CROSS_ENTROPY
        rows = read(data, options, "classes", l2)
    else:
        term = terms.SQUARE
        rows = read(data, options, "column", l2)
    count, features = rows.train.X.shape
    hidden_widths = [width] * depth
    widths = (features, *hidden_widths, rows.train.y.shape[1])
    numbers = sum((count + inputs) * outputs for inputs, outputs in pairwise(widths))  # Activations and weights.
    require_memory(40.0 * numbers, f"A network of width {width:,} and depth {depth}", "Make it smaller.")
    start = partial(_network_start, widths, row_size(rows.train.X))
    fields = data_fields(rows, _network_accuracy, options)
    problem = Problem(partial(_network_loss, term), start(0), start=start, **fields)
    return with_options(problem, **problem_options(options))
