"""Positive definite quadratics, stored as (x − x*)·A(x − x*)/2 + f* so that nothing cancels near x*."""

from functools import partial
from typing import Annotated, Any, Literal, NamedTuple, Unpack

import numpy as np
from jaxtyping import Float
from pydantic import Field

from gdbench._core.constants import Constant
from gdbench._core.problem import Problem
from gdbench._support.machine import require_memory
from gdbench._support.validation import Dimension, Positive, Real, Seed
from gdbench.data import load_matrix
from gdbench.errors import InputError
from gdbench.families.arguments import Source, Vector, as_vector
from gdbench.families.arrays import Matrix, Point, Scalar
from gdbench.families.base import Common, family, gaussian_start, with_options
from gdbench.families.composite.separable import Separable
from gdbench.families.composite.smooth_parts import QuadraticPart
from gdbench.families.composite.solve import minimise_sum
from gdbench.families.eigenvalues import EPS, Ends, dense, known_ends, symmetric_ends
from gdbench.families.newton import Minimum
from gdbench.families.operators import as_operator
from gdbench.families.spectra import Shape, rotated, shaped

# Beyond this, rounding the entries of a matrix that is not diagonal moves its smallest eigenvalue by over 1%.
MAX_CONDITION = 0.01 / EPS


class Centred(NamedTuple):
    """(x − centre)·A(x − centre)/2 + offset. `A` is a vector of diagonal entries, a dense matrix or a `Sparse`."""

    A: Any
    centre: Point
    offset: Scalar


class Expanded(NamedTuple):
    """x·Ax/2 − b·x + offset, for when the minimiser could not be computed."""

    A: Any
    b: Point
    offset: Scalar


def _product(A: Any, x: Point) -> Point:
    if A.ndim == 1:
        return x * A
    # A is symmetric, and under vmap this order is one matrix product with no transposes.
    return x @ A


def centred_value_and_grad(x: Point, data: Centred) -> tuple[Scalar, Point]:
    displacement = x - data.centre
    gradient = _product(data.A, displacement)
    value = (displacement * gradient).sum() / 2 + data.offset
    return value, gradient


def centred_loss(x: Point, data: Centred) -> Scalar:
    value, _ = centred_value_and_grad(x, data)
    return value


def expanded_value_and_grad(x: Point, data: Expanded) -> tuple[Scalar, Point]:
    image = x @ data.A
    value = (x * (image / 2 - data.b)).sum() + data.offset
    gradient = image - data.b
    return value, gradient


def expanded_loss(x: Point, data: Expanded) -> Scalar:
    value, _ = expanded_value_and_grad(x, data)
    return value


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

    f(x) = (x − centre)·A(x − centre)/2 + offset.

    Give one of three things: any of `dim`, `condition`, `spectrum` and `scale`; `eigenvalues`; or `matrix`.

    Args:
        dim: 100 unless given.
        condition: beta/mu, 1e3 unless given.
        spectrum: How the eigenvalues lie between mu and beta, "geometric" unless given.
        eigenvalues: All the eigenvalues of A.
        matrix: A Matrix Market file, an array or a SciPy sparse matrix. A sparse one stays sparse.
        b: Makes the loss x·Ax/2 − b·x + offset.
        rotate: False keeps A diagonal. Otherwise its eigenvectors are random.
        scale: beta, 1 unless given.
        offset: A constant added to the loss. It is f* unless `b` is given.
        centre: The minimiser, 0 unless given.
        start: "top" and "bottom" are the extreme eigenvectors, and "worst" is bottom/mu + top/beta, on which
            exact line search attains Kantorovich's bound. Each is measured from the minimiser.
        seed: Picks the rotation.
        **options: `l1`, `bounds`, and those of every family, such as `name`, `x0`, `noise` and `monitors`.

    >>> import gdbench as gb
    >>> gb.families.quadratic(dim=3, condition=100)
    Problem('quadratic(dim=3, condition=100)', dim=3, beta=1, mu=0.01, f_star=0)
    """
    shaping = {"condition": condition, "spectrum": spectrum, "scale": scale}
    _refuse_together("matrix", matrix, eigenvalues=eigenvalues, rotate=rotate or None, **shaping)
    _refuse_together("eigenvalues", eigenvalues, **shaping)
    _refuse_together("b", b, centre=centre)
    if start != "random":
        _refuse_together("x0", options.get("x0"), start=start)

    is_rotated = rotate is not False
    if matrix is not None:
        A, ends = _from_matrix(matrix)
    elif eigenvalues is not None:
        values = as_vector("eigenvalues", eigenvalues)
        _require_room(len(values), is_rotated)
        A, ends = _from_eigenvalues(values, is_rotated, seed)
    else:
        if dim == 1 and condition not in (None, 1):
            raise InputError(f"condition = {condition:g} needs at least two eigenvalues, and dim = 1.")
        dim = dim or 100
        _require_room(dim, is_rotated)
        values = shaped(spectrum or "geometric", dim, condition or 1e3, scale or 1.0)
        A, ends = _from_eigenvalues(values, is_rotated, seed)
    if dim not in (None, A.shape[0]):
        raise InputError(f"dim = {dim}, but the matrix or eigenvalues given have {A.shape[0]}. Leave dim out.")
    dim = A.shape[0]

    origin = np.zeros(dim)
    if centre is not None:
        origin = as_vector("centre", centre, dim)
    x_star: np.ndarray | None = origin
    if b is not None:
        b = as_vector("b", b, dim)
        x_star = _solve(A, b, ends)

    draw_start = None
    if start == "random":
        draw_start = partial(gaussian_start, origin, 1.0)
        x0 = draw_start(0)
    else:
        x0 = _eigenvector_start(start, ends) + x_star
    fields: dict[str, Any] = {"beta": ends.high, "mu": ends.low, "spectrum": ends.values, "start": draw_start}

    if x_star is None:
        problem = _expanded(Expanded(as_operator(A), b, offset), x0, **fields)
        solver = partial(penalised_minimum, Expanded(A, b, offset), ends.low)
        return with_options(problem, solver, **options)
    f_star = offset
    if b is not None:
        f_star = offset - float(b @ x_star) / 2
    # An estimate of the smallest eigenvalue does not rule out a negative one, and with it a saddle.
    f_star_source: Literal["exact", "estimated"] = "estimated" if ends.low.source == "estimated" else "exact"
    problem = centred(Centred(as_operator(A), x_star, f_star), x0, f_star_source, **fields)
    solver = partial(penalised_minimum, Centred(A, x_star, f_star), ends.low)
    return with_options(problem, solver, **options)


def penalised_minimum(form: Centred | Expanded, mu: float, penalty: Separable) -> Minimum | None:
    """The minimum of a quadratic plus a penalty. `form.A` is a NumPy array or a SciPy CSR matrix."""
    if isinstance(form, Expanded):
        smooth = QuadraticPart(form.A, mu, b=form.b)
    elif form.A.ndim == 2:
        smooth = QuadraticPart(form.A, mu, centre=form.centre)
    else:
        x = penalty.prox(form.centre, 1 / form.A)
        return Minimum(x, float(centred_loss(x, form)) + penalty.value(x))
    minimum = minimise_sum(smooth, penalty)
    if minimum is None:
        return None
    return Minimum(minimum.x, minimum.value + form.offset)


def _expanded(data: Expanded, x0: Point, **fields: Any) -> Problem:
    return Problem(expanded_loss, x0, data=data, value_and_grad=expanded_value_and_grad, quadratic=True, **fields)


def centred(data: Centred, x0: Point, f_star_source: Literal["exact", "estimated"], **fields: Any) -> Problem:
    """The problem of a quadratic whose minimiser is known. `fields` are any more of the Problem's."""
    return Problem(
        centred_loss,
        x0,
        data=data,
        value_and_grad=centred_value_and_grad,
        quadratic=True,
        x_star=data.centre,
        f_star=Constant(data.offset, f_star_source),
        **fields,
    )


def _refuse_together(name: str, value: object, **others: object) -> None:
    for other, other_value in others.items():
        if value is not None and other_value is not None:
            raise InputError(f"{name} and {other} contradict each other. Give only one of them.")


def _require_room(dim: int, rotate: bool) -> None:
    if rotate:
        require_memory(40.0 * dim**2, f"A rotated quadratic of dimension {dim:,}", "Pass rotate=False.")
    require_memory(80.0 * dim, f"A quadratic of dimension {dim:,}", "Lower dim.")


def _from_eigenvalues(values: Float[np.ndarray, " dim"], rotate: bool, seed: int) -> tuple[np.ndarray, Ends]:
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


def _from_matrix(source: object) -> tuple[Matrix, Ends]:
    """Refuses a matrix that is not positive definite. A diagonal one becomes a vector."""
    A = load_matrix(source)
    dim = A.shape[0]
    diagonal = np.array(A.diagonal())
    if diagonal.min() <= 0:
        at = diagonal.argmin()
        raise InputError(
            f"The matrix is not positive definite: the diagonal entry in row {at + 1} is {diagonal[at]:g}."
        )
    is_diagonal = (A != 0).sum() == dim
    if is_diagonal:
        return diagonal, known_ends(diagonal)
    if isinstance(A, np.ndarray):
        require_memory(40.0 * dim**2, f"The eigenvalues of a {dim:,} x {dim:,} matrix", "Pass a sparse matrix.")
    ends = symmetric_ends(A)
    _require_positive_definite(ends)
    return A, ends


def _require_positive_definite(ends: Ends) -> None:
    rounding = ends.high / MAX_CONDITION
    # A lower bound that is near 0 does not show that an eigenvalue is.
    if ends.low.source != "bound" and ends.low <= rounding:
        if ends.low.source == "exact":
            cause = f"it has an eigenvalue {ends.low:.6g}"
        else:
            cause = f"it has an eigenvalue at or below {ends.low:.6g}"
        if -ends.low <= rounding:
            cause += ", which is zero to within rounding"
        raise InputError(
            f"The matrix is not positive definite: {cause}, and its largest is "
            f"{ends.high:.6g}. Add a multiple of the identity to make it so."
        )


def _solve(A: Matrix, b: Float[np.ndarray, " dim"], ends: Ends) -> Float[np.ndarray, " dim"] | None:
    """A⁻¹b, or None for a large sparse matrix on which conjugate gradients stops short of rounding level."""
    if A.ndim == 1:
        return b / A
    if ends.values is not None:
        return np.linalg.solve(dense(A), b)
    from scipy.sparse import diags_array
    from scipy.sparse.linalg import cg

    steps = int(np.clip(2e9 / A.nnz, 200, 20_000))
    preconditioner = diags_array(1 / A.diagonal())
    x, failed = cg(A, b, rtol=1e-14, maxiter=steps, M=preconditioner)
    if failed:
        return None
    return x


def _eigenvector_start(start: str, ends: Ends) -> Float[np.ndarray, " dim"]:
    if ends.bottom is None or ends.top is None:
        raise InputError(
            f'start = "{start}" needs eigenvectors, which are not computed for a sparse matrix this large. '
            "Give x0 instead."
        )
    if start == "top":
        return ends.top
    if start == "bottom":
        return ends.bottom
    return ends.bottom / ends.low + ends.top / ends.high
