"""Problem families. Each is a function that returns a `Problem`."""

from gdbench.families.adversarial import huber_valley, lessard, nesterov_chain, sawtooth
from gdbench.families.base import FAMILIES
from gdbench.families.leaves import in_leaves
from gdbench.families.linear import (
    cauchy,
    geman_mcclure,
    huber,
    lasso,
    log_sum_exp,
    logistic,
    nonconvex_logistic,
    ridge,
    sigmoid_least_squares,
    softmax,
    squared_hinge,
    welsch,
)
from gdbench.families.more_garbow_hillstrom import mgh
from gdbench.families.networks import matrix_factorization, network
from gdbench.families.nonconvex import rastrigin, sine
from gdbench.families.quadratics import quadratic

__all__ = [
    "FAMILIES",
    "cauchy",
    "geman_mcclure",
    "huber",
    "huber_valley",
    "in_leaves",
    "lasso",
    "lessard",
    "log_sum_exp",
    "logistic",
    "matrix_factorization",
    "mgh",
    "nesterov_chain",
    "network",
    "nonconvex_logistic",
    "quadratic",
    "rastrigin",
    "ridge",
    "sawtooth",
    "sigmoid_least_squares",
    "sine",
    "softmax",
    "squared_hinge",
    "welsch",
]
