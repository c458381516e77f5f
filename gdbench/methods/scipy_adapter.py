"""Makes a `Method` of a gradient method of `scipy.optimize.minimize`."""

import contextvars
import warnings
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from greenlet import getcurrent, greenlet

from gdbench._core.host_oracle import HostOracle, Vector
from gdbench._core.method import Claims, HostMethod, Method
from gdbench._core.oracle import Skip
from gdbench._core.settings import Settings
from gdbench.errors import InputError, one_line, unknown
from gdbench.methods.settings import first_values

_ENDLESS = 2**31 - 1
# A dense matrix of this order takes 128 MiB, and each run keeps several.
_LARGEST_DENSE = 4096


class _Solver(NamedTuple):
    """`endless` has the options that turn its own stopping rule off."""

    endless: Settings
    is_dense: bool = False
    needs_hessian_products: bool = False
    stays_within_bounds: bool = False


SOLVERS = {
    "BFGS": _Solver({"gtol": 0.0, "maxiter": _ENDLESS}, is_dense=True),
    "CG": _Solver({"gtol": 0.0, "maxiter": _ENDLESS}),
    "L-BFGS-B": _Solver({"ftol": 0.0, "gtol": 0.0, "maxiter": _ENDLESS, "maxfun": _ENDLESS}, stays_within_bounds=True),
    "Newton-CG": _Solver({"xtol": 0.0, "maxiter": _ENDLESS}),
    "SLSQP": _Solver({"ftol": 0.0, "maxiter": _ENDLESS}, is_dense=True),
    "TNC": _Solver({"ftol": 0.0, "gtol": 0.0, "xtol": 0.0, "maxfun": _ENDLESS}, stays_within_bounds=True),
    "trust-constr": _Solver({"gtol": 0.0, "xtol": 1e-300, "maxiter": _ENDLESS}, is_dense=True),
    "trust-krylov": _Solver({"gtol": 0.0, "maxiter": _ENDLESS}, needs_hessian_products=True),
    "trust-ncg": _Solver({"gtol": 0.0, "maxiter": _ENDLESS}, needs_hessian_products=True),
}
_REFUSED = {
    **dict.fromkeys(("nelder-mead", "powell", "cobyla", "cobyqa"), "it uses no gradients"),
    **dict.fromkeys(("dogleg", "trust-exact"), "it needs the whole Hessian"),
}


def spelling(name: str) -> str | None:
    """SciPy takes a method's name in any case."""
    return {solver.lower(): solver for solver in SOLVERS}.get(name.lower())


def from_scipy(method: str, /, *, name: str = "", claims: Claims | None = None, **settings: Any) -> Method:
    """A `Method` from a gradient method of `scipy.optimize.minimize`. gdbench's stopping rule replaces SciPy's.

    Args:
        method: Such as "L-BFGS-B", "BFGS" or "CG".
        name: Replaces the name under which its runs are reported.
        claims: A built-in method's name, to claim all of its guarantees, or a list of guarantees.
        **settings: The method's `options`. A list is a grid.

    >>> import gdbench as gb
    >>> gb.run("rosenbrock", gb.from_scipy("L-BFGS-B", maxcor=20)).runs["status"].item()
    'converged'
    """
    if not isinstance(method, str):
        raise InputError(f'from_scipy takes the name of a method, such as "L-BFGS-B", and got {method!r}.')
    if method.lower() in _REFUSED:
        raise InputError(f"scipy.{method} cannot be run: {_REFUSED[method.lower()]}.")
    solver = spelling(method)
    if solver is None:
        raise unknown("SciPy method", method, SOLVERS)
    _check_options(solver, settings)
    return HostMethod(step=_Iterates(solver), name=name, settings=settings, claims=claims, label=f"scipy.{solver}")


def _minimize(
    solver: str, options: Settings, x0: Vector, f: Any, callback: Callable[..., None], bounds: Any = None
) -> Any:
    from scipy.optimize import minimize

    # Newton-CG would take differences of gradients, over a distance that float32 cannot hold.
    needs_products = SOLVERS[solver].needs_hessian_products or (solver == "Newton-CG" and x0.dtype != float)
    products = f.hvp if needs_products else None
    options = SOLVERS[solver].endless | options

    def gradient(x: Vector) -> Vector:
        return f.grad(x).astype(float, copy=False)

    return minimize(
        f.value,
        x0.astype(float),
        method=solver,
        jac=gradient,
        hessp=products,
        bounds=bounds,
        callback=callback,
        options=options,
    )


class _Parabola:
    """An oracle to try options on."""

    def value(self, x: Vector) -> float:
        return float(x @ x / 2)

    def grad(self, x: Vector) -> Vector:
        return x

    def hvp(self, _: Vector, direction: Vector) -> Vector:
        return direction


class _HasStepped(Exception):
    pass


def _check_options(solver: str, settings: Settings) -> None:
    """SciPy only warns of an option that it does not know."""
    from scipy.optimize import OptimizeWarning

    def stop(*_: Any) -> None:
        raise _HasStepped

    options = first_values(settings)
    if not options:
        return
    try:
        with warnings.catch_warnings(action="error", category=OptimizeWarning):
            _minimize(solver, options, np.ones(2), _Parabola(), stop)
    except _HasStepped:
        pass
    except Exception as error:
        raise InputError(f"scipy.{solver} does not take these settings: {one_line(error)}") from error


@dataclass(frozen=True)
class _Iterates:
    """SciPy owns its loop, so it runs in a greenlet, which its callback leaves at each iterate."""

    solver: str

    def __call__(self, x0: Vector, f: HostOracle, **options: Any) -> Generator[Vector, None, str]:
        f.require("exact_gradients")
        if SOLVERS[self.solver].is_dense and len(x0) > _LARGEST_DENSE:
            raise Skip(f"keeps a dense matrix, so it needs at most {_LARGEST_DENSE:,} parameters")
        bounds = None
        if SOLVERS[self.solver].stays_within_bounds and not f.has("no_penalty"):
            bounds = np.column_stack(f.bounds).astype(float)
        else:
            f.require("no_penalty")
        caller = getcurrent()
        loop = greenlet(_minimize)
        loop.gr_context = contextvars.copy_context()  # NumPy's error state is in it.
        last = x0
        try:
            handed = loop.switch(self.solver, options, x0, f, lambda x, *_: caller.switch(x), bounds)
            while not loop.dead:
                last = np.array(handed)
                yield last
                handed = loop.switch()
        finally:
            loop.throw()
        if not np.array_equal(handed.x, last):
            yield handed.x
        return f"SciPy says {str(handed.message).strip()!r}"
