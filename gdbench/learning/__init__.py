"""Learning theory that runs: approximation, optimization and generalization error together.

The formulas are imported at once. Everything that needs JAX or scikit-learn is imported on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gdbench.learning.theory.bounds import (
    barron_error,
    barron_gaussian,
    barron_units,
    chernoff,
    erm_excess,
    finite_class_delta,
    finite_class_gap,
    hoeffding,
    hoeffding_lemma,
    jensen,
    leave_one_out_bound,
    margin_dimension,
    margin_gap,
    markov,
    relu_units,
    sample_complexity,
    srm_penalty,
    threshold_units,
    union_bound,
    vc_dimension,
    vc_gap,
)
from gdbench.learning.theory.evidence import contradicts
from gdbench.learning.theory.shattering import separate, shatter

if TYPE_CHECKING:
    from gdbench.learning.curves import learning_curves
    from gdbench.learning.decomposition import Decomposition, decompose
    from gdbench.learning.samples import split
    from gdbench.learning.studies import Study, study
    from gdbench.learning.theory.barron import barron_constant, barron_network, gaussian_network
    from gdbench.learning.theory.networks import Network, relu_network, threshold_network
    from gdbench.learning.theory.selection import erm, select_degree, srm
    from gdbench.learning.theory.svm import svm_bounds

__all__ = [
    "Decomposition",
    "Network",
    "Study",
    "barron_constant",
    "barron_error",
    "barron_gaussian",
    "barron_network",
    "barron_units",
    "chernoff",
    "contradicts",
    "decompose",
    "erm",
    "erm_excess",
    "finite_class_delta",
    "finite_class_gap",
    "gaussian_network",
    "hoeffding",
    "hoeffding_lemma",
    "jensen",
    "learning_curves",
    "leave_one_out_bound",
    "margin_dimension",
    "margin_gap",
    "markov",
    "relu_network",
    "relu_units",
    "sample_complexity",
    "select_degree",
    "separate",
    "shatter",
    "split",
    "srm",
    "srm_penalty",
    "study",
    "svm_bounds",
    "threshold_network",
    "threshold_units",
    "union_bound",
    "vc_dimension",
    "vc_gap",
]

# The names that are imported on first use, by module.
_LAZY = {
    "theory.barron": ("barron_constant", "barron_network", "gaussian_network"),
    "curves": ("learning_curves",),
    "decomposition": ("Decomposition", "decompose"),
    "theory.networks": ("Network", "relu_network", "threshold_network"),
    "samples": ("split",),
    "theory.selection": ("erm", "select_degree", "srm"),
    "studies": ("Study", "study"),
    "theory.svm": ("svm_bounds",),
}


def __getattr__(name: str) -> Any:
    for module, names in _LAZY.items():
        if name in names:
            imported = import_module(f"{__name__}.{module}")
            return getattr(imported, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
