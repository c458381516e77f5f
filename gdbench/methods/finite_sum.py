"""Methods for a mean over rows, whose stochastic gradients lose their variance as they near the minimum."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from gdbench._core.method import Method
from gdbench._core.oracle import Oracle, Skip
from gdbench.methods.base import Scalar, Vector, built_in
from gdbench.methods.descent import Lengths

# SAGA keeps a gradient for each row, and this many numbers is a gibibyte.
_LARGEST_TABLE = 2**27


def _tuned_unless_given(step: Lengths | None) -> dict[str, Lengths]:
    return {} if step is None else {"step": step}


class _Snapshot(NamedTuple):
    x: Vector
    gradient: Vector


def _svrg_init(x0: Vector, f: Oracle, **_: Scalar) -> _Snapshot:
    f.require("minibatches")
    return _Snapshot(jnp.zeros_like(x0), jnp.zeros_like(x0))


def _svrg_step(x: Vector, snapshot: _Snapshot, f: Oracle, step: Scalar) -> tuple[Vector, _Snapshot]:
    epoch = -(-f.rows // len(f.batch))
    snapshot = lax.cond(f.k % epoch == 0, lambda: _Snapshot(x, f.full_grad(x)), lambda: snapshot)
    estimate = f.grad(x) - f.grad(snapshot.x) + snapshot.gradient
    return x - step * estimate, snapshot


@built_in
def svrg(step: Lengths | None = None, *, name: str = "") -> Method:
    """Stochastic variance-reduced gradient, for minibatches. Its step is tuned unless one is given.

    At the start of each epoch it takes the full gradient at a snapshot s of the iterate. Each step on a batch B is then
    x ← x − step·(∇f_B(x) − ∇f_B(s) + ∇f(s)), so an epoch costs three passes. It is Johnson and Zhang's method.

    Args:
        step: A number, a list of them to run as a grid, or a `gb.per_problem` rule.
        name: Replaces the name under which its runs are reported.

    >>> import gdbench as gb
    >>> gb.methods.svrg().tuned, gb.methods.svrg(0.1).tuned
    (True, False)
    """
    return Method(_svrg_init, _svrg_step, name=name, settings=_tuned_unless_given(step), tune="step")


class _Table(NamedTuple):
    gradients: Float[Array, "rows dim"]
    mean: Vector


def _saga_init(x0: Vector, f: Oracle, **_: Scalar) -> _Table:
    if f.rows * x0.size > _LARGEST_TABLE:
        raise Skip(f"needs a table of at most {_LARGEST_TABLE:,} numbers, with a gradient for each row")
    return _Table(jnp.zeros((f.rows, x0.size), x0.dtype), jnp.zeros_like(x0))


def _saga_step(x: Vector, table: _Table, f: Oracle, step: Scalar) -> tuple[Vector, _Table]:
    gradients = jax.vmap(lambda row: f.grad(x, rows=row[None]))(f.batch)
    changes = gradients - table.gradients[f.batch]
    estimate = changes.mean(axis=0) + table.mean
    # A row that is drawn twice changes the table once.
    repeats = (f.batch[:, None] == f.batch).sum(axis=1, keepdims=True)
    shares = changes / repeats
    table = _Table(table.gradients.at[f.batch].add(shares), table.mean + shares.sum(axis=0) / f.rows)
    return x - step * estimate, table


@built_in
def saga(step: Lengths | None = None, *, name: str = "") -> Method:
    """SAGA, for minibatches: it keeps each row's last gradient. Its step is tuned unless one is given.

    With a_i the stored gradient of row i, at first 0, a step on a batch B is
    x ← x − step·(mean over B of (∇f_i(x) − a_i) + mean of all a_i). It is Defazio, Bach and Lacoste-Julien's method.

    Args:
        step: A number, a list of them to run as a grid, or a `gb.per_problem` rule.
        name: Replaces the name under which its runs are reported.

    >>> import gdbench as gb
    >>> gb.methods.saga(0.1).settings
    {'step': 0.1}
    """
    return Method(_saga_init, _saga_step, name=name, settings=_tuned_unless_given(step), tune="step")
