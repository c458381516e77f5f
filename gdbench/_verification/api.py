"""`gb.verify`: runs one method where its claims are hardest to meet."""

from contextlib import closing
from dataclasses import replace
from typing import Any

from gdbench._checks.options import Options
from gdbench._core.method import Claims
from gdbench._core.outcomes import Status
from gdbench._engine.engine import Engine
from gdbench._runner.execute import carry_out
from gdbench._runner.job import Call
from gdbench._runner.resolve import as_method, at_textbook_step, named_methods
from gdbench._store.store import Store
from gdbench._verification.instances import STARTS, Instance, on_minibatches, plan
from gdbench._verification.verdict import Verification


def verify(method: Any, *, claims: Claims | None = None) -> Verification:
    """Checks a method's claims on worst-case instances at three scales.

    It passes if every claim held somewhere, none was violated, and nothing crashed.

    Args:
        method: Anything that `gb.run` takes as a method. One with no learning rate runs at 1/β.
        claims: Replaces the method's own: a built-in method's name, a guarantee or its name, or a list of these.

    >>> import gdbench as gb
    >>> too_short = gb.methods.gd(gb.per_problem(lambda p: 0.999 / p.beta))
    >>> gb.verify(too_short, claims="gd").ok
    False
    """
    resolved = as_method(method, claims=claims)
    remark = ""
    if resolved.tuned:
        remark = f"It was given no {resolved.tune}, and ran at 1/beta."
        resolved = at_textbook_step(resolved)
    methods = named_methods([resolved])
    stores = []
    instances: dict[str, Instance] = {}
    with closing(Engine()) as engine:
        for by_steps in (plan, on_minibatches):
            for steps, chosen in by_steps().items():
                call = Call(Options(steps, 0.0, "gap", "float64"), STARTS)
                stores.append(carry_out(engine, [instance.problem for instance in chosen], methods, call))
                instances |= {instance.problem.name: instance for instance in chosen}
            verification = Verification(_joined(stores), instances, _source_of(method, claims), remark)
            if (verification.runs["status"] != Status.SKIPPED).any():
                break
    return verification


def _joined(stores: list[Store]) -> Store:
    problems = {name: entry for store in stores for name, entry in store.manifest.problems.items()}
    selection = {part: runs for store in stores for part, runs in store.selection.items()}
    return Store(replace(stores[0].manifest, problems=problems), selection)


def _source_of(method: Any, claims: Claims | None) -> str:
    """A line of Python that defines `method`."""
    given = repr(method) if isinstance(method, str) else "method"
    if isinstance(claims, str):
        return f"method = gb.as_method({given}, claims={claims!r})"
    if isinstance(method, str):
        return f"method = {given}"
    return "# `method` is the one that was verified."
