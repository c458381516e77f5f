"""The catalogue of guarantees. A `Guarantee` defined in one of these modules is registered by being there.

`GUARANTEES` holds them all by name, and `AUDITS` those that test a problem's constants and not a method.
docs/guarantees.md has the notation. In the formulas, `s` is the recorded `Steps` and `c` the `Constants`.

>>> import gdbench as gb
>>> lemma = gb.guarantees.GUARANTEES["descent_lemma"]
>>> lemma.statement
'η(1 − ηβ/2)‖g_k‖² ≤ f_k − f_{k+1}'
>>> lemma.hypotheses
'a known beta; a fixed step'
"""

from gdbench._core.guarantee import Guarantee
from gdbench.guarantees import accelerated, audits, composite, descent, line_search


def _registered() -> dict[str, Guarantee]:
    guarantees = {}
    for module in (descent, line_search, accelerated, composite, audits):
        for value in vars(module).values():
            if isinstance(value, Guarantee):
                guarantees[value.name] = value
    return guarantees


GUARANTEES = _registered()

AUDITS = tuple(guarantee for guarantee in GUARANTEES.values() if guarantee.is_audit)

# Every run has a row for these, claimed or not, so that a table shows why a method was not held to them.
HEADLINE = ("descent_lemma", "contraction", "tight_contraction", "kantorovich", "stationarity")
