"""Completes what the engine recorded for a batch into the rows that are stored."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gdbench._checks.curvature_probe import PROBE
from gdbench._checks.judging import check_rows
from gdbench._checks.second_look import second_look
from gdbench._engine.batch import Batch, Engine, Record
from gdbench._store.part import Part
from gdbench.guarantees import HEADLINE

Row = dict[str, Any]

_HANDED = ("beta", "mu", "pl", "f_star", "x_star")


def as_part(
    engine: Engine, batch: Batch, record: Record, planned: Sequence[Row], read: set[str], note: str, probe: Row
) -> Part:
    """`planned` identifies each run. `read` names the constants that the method was handed."""
    method, options, count = batch.method, batch.options, len(planned)
    prepared = engine.prepared(batch.problem, options.dtype)
    same = {
        "problem": batch.problem.name,
        "method": method.name,
        "note": "; ".join(filter(None, [note, method.note and method.note(batch.problem)])),
        **options.goal_on(prepared)._asdict(),
        "claims": ", ".join(claim.name for claim in batch.claims),
        "knows": ", ".join(name for name in _HANDED if name in read and record.checks),
        "dtype": options.dtype,
        "budget": options.steps,
        "tolerance": options.tolerance,
        "f_star": prepared.declared.f_star,
        "fraction": prepared.fraction,
        "tuned": method.tuned,
    }
    rates = [each.get(method.tune or "learning_rate", each.get("step")) for each in batch.settings]
    runs = {name: [value] * count for name, value in same.items()} | record.runs
    runs |= {name: [row[name] for row in planned] for name in planned[0]}
    runs |= {"run": range(count), "learning_rate": [rate if isinstance(rate, int | float) else None for rate in rates]}
    checks = list(_checks(batch, record, read, probe))
    return Part.build(runs, checks + second_look(engine, batch, checks), record.steps, record.solutions)


def _checks(batch: Batch, record: Record, read: set[str], probe: Row) -> Iterator[Row]:
    claimed, count = [claim.name for claim in batch.claims], len(batch.seeds)
    for block in record.checks[: len(claimed)]:  # A claim also rests on whatever the method was told.
        constants = ", ".join(dict.fromkeys([*block["constants"][0].split(", "), *sorted(read)]))
        block = block | {"constants": np.full(count, constants, object)}
        if read & {"f_star", "x_star"}:  # Nothing says how much a method makes of an error in these.
            block["f_star_error"] = np.zeros(count)
        yield block
    if not record.checks:
        for name in claimed:
            yield check_rows(count, name, "claim", "not_applicable", f"it did not run: {record.runs['reason'][0]}")
    for name in HEADLINE:
        if name not in claimed:
            yield check_rows(count, name, "unclaimed", "not_applicable", f"{batch.method.name} does not claim it")
    yield from record.checks[len(claimed) :]
    if record.checks:
        counts = {} if probe["verdict"] == "not_applicable" else {probe["verdict"]: 1}
        yield check_rows(count, PROBE, "audit", **probe, **counts)
