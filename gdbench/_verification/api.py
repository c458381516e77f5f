"""`gb.verify`: runs one method where its claims are hardest to meet."""

from typing import Any

from gdbench._checks.options import Options
from gdbench._core.method import Claims
from gdbench._engine.batch import Engine
from gdbench._runner.api import carry_out
from gdbench._runner.resolve import as_method, at_textbook_step, named_methods
from gdbench._verification.instances import STARTS, plan
from gdbench._verification.verdict import Verification


def verify(method: Any, *, claims: Claims | None = None) -> Verification:
    """Checks a method's claims, or `claims` in their place, on worst-case instances at three scales.

    It passes if every claim held somewhere, none was violated, and nothing crashed.
    """
    resolved, remark = as_method(method, claims=claims), ""
    if resolved.tuned:
        resolved, remark = at_textbook_step(resolved), f"It was given no {resolved.tune}, and ran at 1/beta."
    methods = named_methods([resolved])
    engine, planned = Engine(), plan()
    store, *others = (
        carry_out(engine, [each.problem for each in chosen], methods, Options(steps, 0.0, "gap", "float64"), STARTS)
        for steps, chosen in planned.items()
    )
    for other in others:
        store.manifest["problems"] |= other.manifest["problems"]
        for part in other.parts:
            store.add(part)
    given = repr(method) if isinstance(method, str) else "method"
    source = f"method = gb.as_method({given}, claims={claims!r})" if isinstance(claims, str) else f"method = {given}"
    if source == "method = method":
        source = "# `method` is the one that was verified."
    return Verification(
        store, {each.problem.name: each for chosen in planned.values() for each in chosen}, source, remark
    )
