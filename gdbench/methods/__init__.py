"""The built-in methods. Each is a function that returns a `Method`."""

from gdbench.methods.accelerated import (
    cg,
    chebyshev,
    heavy_ball,
    nesterov,
    nesterov_strongly_convex,
    ogm,
    silver,
    silver_strongly_convex,
)
from gdbench.methods.base import BUILT_IN
from gdbench.methods.descent import armijo, exact_line_search, gd
from gdbench.methods.finite_sum import saga, svrg
from gdbench.methods.proximal import fista, proximal_gradient

__all__ = [
    "BUILT_IN",
    "armijo",
    "cg",
    "chebyshev",
    "exact_line_search",
    "fista",
    "gd",
    "heavy_ball",
    "nesterov",
    "nesterov_strongly_convex",
    "ogm",
    "proximal_gradient",
    "saga",
    "silver",
    "silver_strongly_convex",
    "svrg",
]
