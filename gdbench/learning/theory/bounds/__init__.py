"""The formulas. None is clipped to 1, and one whose hypotheses fail is refused or infinite ("vacuous")."""

from gdbench.learning.theory.bounds.approximation import (
    barron_error,
    barron_gaussian,
    barron_units,
    relu_units,
    threshold_units,
)
from gdbench.learning.theory.bounds.arguments import VACUOUS, Array, Delta, Size, SizeOrInfinite, Width, exact
from gdbench.learning.theory.bounds.concentration import (
    chernoff,
    hoeffding,
    hoeffding_lemma,
    jensen,
    markov,
    union_bound,
)
from gdbench.learning.theory.bounds.generalization import (
    erm_excess,
    finite_class_delta,
    finite_class_gap,
    leave_one_out_bound,
    margin_dimension,
    margin_gap,
    sample_complexity,
    srm_penalty,
    vc_dimension,
    vc_gap,
)

__all__ = [
    "VACUOUS",
    "Array",
    "Delta",
    "Size",
    "SizeOrInfinite",
    "Width",
    "barron_error",
    "barron_gaussian",
    "barron_units",
    "chernoff",
    "erm_excess",
    "exact",
    "finite_class_delta",
    "finite_class_gap",
    "hoeffding",
    "hoeffding_lemma",
    "jensen",
    "leave_one_out_bound",
    "margin_dimension",
    "margin_gap",
    "markov",
    "relu_units",
    "sample_complexity",
    "srm_penalty",
    "threshold_units",
    "union_bound",
    "vc_dimension",
    "vc_gap",
]
