"""Methods for a loss with a penalty. Without one, they are `gd` and `nesterov`."""

from functools import partial

from gdbench._core.method import Method
from gdbench._core.oracle import Oracle
from gdbench.guarantees import composite
from gdbench.methods.accelerated import first_momentum, momentum_step
from gdbench.methods.base import Scalar, Vector, built_in
from gdbench.methods.descent import TEXTBOOK_STEP, Lengths


def _proximal_step(x: Vector, state: None, f: Oracle, step: Scalar) -> tuple[Vector, None]:
    return f.prox(x - step * f.grad(x), step), state


@built_in
def proximal_gradient(step: Lengths = TEXTBOOK_STEP, *, name: str = "") -> Method:
    """x ← prox(x − step·g, step), with the step 1/β unless one is given: ISTA, or projected gradient descent.

    Args:
        step: A number, a list of them to run as a grid, or a `gb.per_problem` rule.
        name: Replaces the name under which its runs are reported.

    >>> import gdbench as gb
    >>> problem = gb.Problem(lambda x: (x[0] - 2) ** 2 / 2, [0.0], beta=1, penalty=gb.penalties.box(0, 1))
    >>> gb.run(problem, gb.methods.proximal_gradient()).runs["value"].item()
    0.5
    """
    claims = (
        composite.proximal_descent,
        composite.proximal_contraction,
        composite.proximal_distance,
        composite.proximal_rate,
    )
    return Method(step=_proximal_step, name=name, settings={"step": step}, claims=claims)


def _descended(y: Vector, f: Oracle) -> Vector:
    return f.prox(y - f.grad(y) / f.beta, 1 / f.beta)


_fista_step = partial(momentum_step, _descended)


@built_in
def fista(*, name: str = "") -> Method:
    """Beck and Teboulle's accelerated proximal gradient. It reports x_k, since y_k may be outside any bounds.

    x_{k+1} = prox(y_k − ∇f(y_k)/β, 1/β)
    t_{k+1} = (1 + √(1 + 4t_k²))/2, from t_0 = 1
    y_{k+1} = x_{k+1} + (t_k − 1)/t_{k+1}·(x_{k+1} − x_k)

    Args:
        name: Replaces the name under which its runs are reported.

    >>> import gdbench as gb
    >>> [claim.name for claim in gb.methods.fista().claims]
    ['fista_potential', 'fista_rate']
    """
    return Method(first_momentum, _fista_step, name=name, claims=(composite.fista_potential, composite.fista_rate))
