"""The catalogue of guarantees. A `Guarantee` defined in one of these modules is registered by being there."""

from gdbench._core.guarantee import Guarantee
from gdbench.guarantees import accelerated, audits, descent, line_search

GUARANTEES = {
    value.name: value
    for module in (descent, line_search, accelerated, audits)
    for value in vars(module).values()
    if isinstance(value, Guarantee)
}

AUDITS = tuple(guarantee for guarantee in GUARANTEES.values() if guarantee.is_audit)

# Every run has a row for these, claimed or not, so that a table shows why a method was not held to them.
HEADLINE = ("descent_lemma", "contraction", "tight_contraction", "kantorovich", "stationarity")
