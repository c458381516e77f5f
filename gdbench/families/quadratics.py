"""Positive definite quadratics, stored as (x − x*)·A(x − x*)/2 + f* so that nothing cancels near x*."""

from functools import partial
from typing import Annotated, Any, Literal, NamedTuple, Unpack

import numpy as np
from pydantic import Field

from gdbench._core.constants import Constant
from gdbench._core.problem import Problem
from gdbench._support.machine import require_memory
from gdbench._support.validation import Dimension, Positive, Real, Seed
from gdbench.data import load_matrix
from gdbench.errors import InputError
from gdbench.families.arguments import Source, Vector, as_vector
from gdbench.families.base import Common, family, gaussian_start, with_options
from gdbench.families.eigenvalues import EPS, Ends, dense, known_ends, symmetric_ends
from gdbench.families.operators import as_operator
from gdbench.families.spectra import Shape, rotated, shaped

# Beyond this, rounding the entries of a matrix that is not diagonal moves its smallest eigenvalue by over 1%.
MAX_CONDITION = 0.01 / EPS


class Centred(NamedTuple):
    """`A` is a vector of diagonal entries, a dense matrix or a `Sparse`."""

    A: Any
    centre: Any
    offset: Any


class Expanded(NamedTuple):
    """x·Ax/2 − b·x + offset, for when the minimiser is out of reach."""

    A: Any
    b: Any
    offset: Any


def centred_value_and_grad(x: Any, data: Centred) -> tuple[Any, Any]:
    d = x - data.centre
    # A is symmetric, and under vmap this order is one matrix product with no transposes.
    gradient = d * data.A if data.A.ndim == 1 else d @ data.A
    return (d * gradient).sum() / 2 + data.offset, gradient


def centred_loss(x: Any, data: Centred) -> Any:
    return centred_value_and_grad(x, data)[0]


def expanded_value_and_grad(x: Any, data: Expanded) -> tuple[Any, Any]:
    image = x @ data.A
    return (x * (image / 2 - data.b)).sum() + data.offset, image - data.b


def expanded_loss(x: Any, data: Expanded) -> Any:
    return expanded_value_and_grad(x, data)[0]


@family
def quadratic(
    dim: Dimension | None = None,
    condition: Annotated[Real, Field(ge=1)] | None = None,
    spectrum: Shape | None = None,
    eigenvalues: Vector | None = None,
    matrix: Source = None,
    b: Real | Vector | None = None,
    rotate: bool | None = None,
    scale: Positive | None = None,
    offset: Real = 0.0,
    centre: Real | Vector | None = None,
    start: Literal["random", "worst", "top", "bottom"] = "random",
    seed: Seed = 0,
    **options: Unpack[Common],
) -> Problem:
    """A positive definite quadratic with a chosen spectrum, or from a given matrix.

    Give one of three things: any of `dim`, `condition`, `spectrum` and `scale`; `eigenvalues`; or `matrix`.

    Args:
        dim: 100 unless given.
        condition: beta/mu, 1e3 unless given.
        spectrum: How the eigenvalues lie between mu and beta, "geometric" unless given.
        matrix: A Matrix Market file, an array or a SciPy sparse matrix. A sparse one stays sparse.
        b: Makes the loss x·Ax/2 − b·x + offset.
        rotate: Whether the eigenvectors are random, as they are unless this is False, or the axes.
        scale: beta, 1 unless given.
        offset: A constant added to the loss. It is f* unless `b` is given.
        centre: The minimiser, 0 unless given.
        start: "top" and "bottom" are the extreme eigenvectors, and "worst" is bottom/mu + top/beta, on which
            exact line search attains Kantorovich's bound. Each is measured from the minimiser.
        seed: Picks the rotation.
    """
    shaping = {"condition": condition, "spectrum": spectrum, "scale": scale}
    _refuse_together("matrix", matrix, eigenvalues=eigenvalues, rotate=rotate or None, **shaping)
    _refuse_together("eigenvalues", eigenvalues, **shaping)
    _refuse_together("b", b, centre=centre)
    _refuse_together("x0", options.get("x0"), start=None if start == "random" else start)

    if matrix is not None:
        A, ends = _given(matrix)
    elif eigenvalues is not None:
        values = as_vector("eigenvalues", eigenvalues)
        _require_room(len(values), rotate is not False)
        A, ends = _with_eigenvalues(values, rotate is not False, seed)
    else:
        if dim == 1 and condition not in (None, 1):
            raise InputError(f"condition = {condition:g} needs at least two eigenvalues, and dim = 1.")
        _require_room(dim or 100, rotate is not False)
        values = shaped(spectrum or "geometric", dim or 100, condition or 1e3, scale or 1.0)
        A, ends = _with_eigenvalues(values, rotate is not False, seed)
    if dim not in (None, A.shape[0]):
        raise InputError(f"dim = {dim}, but the matrix or eigenvalues given have {A.shape[0]}. Leave dim out.")
    dim = A.shape[0]

    origin = as_vector("centre", 0.0 if centre is None else centre, dim)
    x_star: np.ndarray | None = origin
    if b is not None:
        b = as_vector("b", b, dim)
        x_star = _solve(A, b, ends)
    draw = partial(gaussian_start, origin, 1.0) if start == "random" else None
    x0 = draw(0) if draw else _eigenvector_start(start, ends) + x_star
    shared: dict[str, Any] = {"beta": ends.high, "mu": ends.low, "spectrum": ends.values, "start": draw}

    if x_star is None:
        data: Any = Expanded(as_operator(A), b, offset)
        problem = Problem(
            expanded_loss, x0, data=data, value_and_grad=expanded_value_and_grad, quadratic=True, **shared
        )
    else:
        data = Centred(as_operator(A), x_star, offset if b is None else offset - float(b @ x_star) / 2)
        # An estimate of the smallest eigenvalue does not rule out a negative one, and with it a saddle.
        problem = centred(data, x0, "estimated" if ends.low.source == "estimated" else "exact", **shared)
    return with_options(problem, **options)


def centred(data: Centred, x0: np.ndarray, minimum: Literal["exact", "estimated"], **fields: Any) -> Problem:
    return Problem(
        centred_loss,
        x0,
        data=data,
        value_and_grad=centred_value_and_grad,
        quadratic=True,
        x_star=data.centre,
        f_star=Constant(data.offset, minimum),
        **fields,
    )


def _refuse_together(name: str, value: Any, **others: Any) -> None:
    for other, other_value in others.items():
        if value is not None and other_value is not None:
            raise InputError(f"{name} and {other} contradict each other. Give only one of them.")


def _require_room(dim: int, rotate: bool) -> None:
    if rotate:
        require_memory(40.0 * dim**2, f"A rotated quadratic of dimension {dim:,}", "Pass rotate=False.")
    require_memory(80.0 * dim, f"A quadratic of dimension {dim:,}", "Lower dim.")


def _with_eigenvalues(values: np.ndarray, rotate: bool, seed: int) -> tuple[np.ndarray, Ends]:
    if values.min() <= 0:
        at = values.argmin()
        raise InputError(f"The matrix is not positive definite: eigenvalue {at} (from 0) is {values[at]:g}.")
    if not rotate:
        return values, known_ends(values)
    if values.max() / MAX_CONDITION > values.min():
        raise InputError(
            f"The condition number {values.max() / values.min():.3g} is too large to rotate: past "
            f"{MAX_CONDITION:.2g}, rounding changes the smallest eigenvalue. Pass rotate=False."
        )
    A, basis = rotated(values, seed)
    return A, known_ends(values, basis)


def _given(source: Any) -> tuple[Any, Ends]:
    A = load_matrix(source)
    dim, diagonal = A.shape[0], np.array(A.diagonal())
    if diagonal.min() <= 0:
        at = diagonal.argmin()
        raise InputError(
            f"The matrix is not positive definite: the diagonal entry in row {at + 1} is {diagonal[at]:g}."
        )
    if (A != 0).sum() == dim:
        return diagonal, known_ends(diagonal)
    if isinstance(A, np.ndarray):
        require_memory(40.0 * dim**2, f"The eigenvalues of a {dim:,} x {dim:,} matrix", "Pass a sparse matrix.")
    ends = symmetric_ends(A)
    if ends.low.source != "bound" and ends.low <= ends.high / MAX_CONDITION:
        cause = "it has an eigenvalue" if ends.low.source == "exact" else "it has an eigenvalue at or below"
        lost = ", which is zero to within rounding" if -ends.low <= ends.high / MAX_CONDITION else ""
        raise InputError(
            f"The matrix is not positive definite: {cause} {ends.low:.6g}{lost}, and its largest is "
            f"{ends.high:.6g}. Add a multiple of the identity to make it so."
        )
    return A, ends


def _solve(A: Any, b: np.ndarray, ends: Ends) -> np.ndarray | None:
    """A⁻¹b, or None for a large sparse matrix on which conjugate gradients stops short of rounding level."""
    if A.ndim == 1:
        return b / A
    if ends.values is not None:
        return np.linalg.solve(dense(A), b)
    from scipy.sparse import diags_array
    from scipy.sparse.linalg import cg

    steps = int(np.clip(2e9 / A.nnz, 200, 20_000))
    x, failed = cg(A, b, rtol=1e-14, maxiter=steps, M=diags_array(1 / A.diagonal()))
    return None if failed else x


def _eigenvector_start(start: str, ends: Ends) -> np.ndarray:
    if ends.bottom is None or ends.top is None:
        raise InputError(
            f'start = "{start}" needs eigenvectors, which are not computed for a sparse matrix this large. '
            "Give x0 instead."
        )
    return {"worst": ends.bottom / ends.low + ends.top / ends.high, "top": ends.top, "bottom": ends.bottom}[start]
