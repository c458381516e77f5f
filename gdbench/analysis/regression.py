"""The regression gate: a small baseline of what does not depend on the machine's load, and its comparison."""

import csv
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gdbench._core.outcomes import SOUND, STATUSES
from gdbench._store.tables import Tables
from gdbench._support.files import write_text
from gdbench.analysis.cost import PAIR, SETTING, scored, settings_text, target
from gdbench.analysis.spreadsheet import as_csv, unguarded
from gdbench.errors import InputError, one_line

_RUN = [*SETTING, "seed"]
_COUNTS = ["seed", "value_evals", "grad_evals", "budget"]
_FLOATS = ["threshold", "cost", "reached", "tolerance"]
_COLUMNS = [
    "threshold",
    *_RUN,
    *["status", "value_evals", "grad_evals", "cost", "reached", "budget", "measure", "tolerance", "held", "violated"],
]
_TITLE = "# gdbench baseline, format 1."
_HEADER = f"{_TITLE} To allow one case another threshold, put it before the first comma of its line.\n"
_SEVERITY = {"converged": 0, "budget": 1, "diverged": 2, "skipped": 2, "error": 3}
# A run that ends this close to its rounding floor ends somewhere else on another machine.
_NOISE = 1000


def baseline(tables: Tables) -> pd.DataFrame:
    """A row for each final run. `held` and `violated` list guarantees, and `settings` leaves out what was tuned."""
    # Judged beside the others, a run would seem to regress when another method improved.
    runs, checks = scored(tables, alone=True), tables.checks
    tuned = {name: entry.tuned for name, entry in tables.manifest.methods.items()}
    labels = {
        (method, settings): settings_text(settings, 10, without=tuned[method])
        for method, settings in runs[["method", "settings"]].drop_duplicates().itertuples(index=False)
    }

    def listed(rows: pd.DataFrame, keys: list[str]) -> pd.Series:
        rows = rows[[*keys, "guarantee"]].drop_duplicates().sort_values("guarantee")
        return (rows["guarantee"].astype(object) + ";").groupby([rows[key] for key in keys]).sum()

    violated, trials = checks[checks["blame"] != ""], tables.runs[tables.runs["role"] == "tuning"]
    crashes = trials.loc[trials["status"] == "error", PAIR].assign(guarantee="a crash")
    in_trials = pd.concat([violated.loc[violated["run"].isin(trials["run"]), [*PAIR, "guarantee"]], crashes])
    in_trials = listed(in_trials.assign(guarantee=in_trials["guarantee"] + " in tuning"), PAIR)
    held = listed(checks[(checks["verdict"] == "held") & (checks["kind"] == "claim")], ["run"])
    broken = listed(violated, ["run"]).reindex(runs.index, fill_value="").to_numpy(object)
    broken = broken + in_trials.reindex(pd.MultiIndex.from_frame(runs[PAIR]), fill_value="").to_numpy(object)
    table = runs.assign(
        threshold=np.nan,
        settings=[labels[key] for key in zip(runs["method"], runs["settings"], strict=True)],
        reached=[float(f"{x:.4g}") for x in np.maximum(runs["reached"], _NOISE * runs["resolution"])],
        cost=runs["cost"].round(6),
        tolerance=target(tables),
        held=[text.removesuffix(";") for text in held.reindex(runs.index, fill_value="")],
        violated=[text.removesuffix(";") for text in broken],
    )
    return table[_COLUMNS].sort_values(PAIR, kind="stable", ignore_index=True)


def whole(tables: Tables) -> Tables:
    if not tables.manifest.complete:
        raise InputError(
            "The last call on these results did not finish, so they may lack runs or hold those of the call before it. "
            "Repeat the call to finish it."
        )
    return tables


def write_baseline(tables: Tables, path: str | os.PathLike[str]) -> Path:
    """Writes `baseline` as CSV. If the file is already a baseline, the thresholds that were set in it are kept."""
    path = Path(path)
    table = baseline(whole(tables))
    if path.is_file() and path.stat().st_size:
        old, new = _keyed(read_baseline(path), table)
        kept = new.drop(columns="threshold").merge(old[[*_KEY, "threshold"]], on=_KEY, how="left")
        table["threshold"] = kept["threshold"].to_numpy()
    text = _HEADER + as_csv(table)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_text(path, text)
    except OSError as error:
        raise InputError(f"The baseline cannot be written to {path}: {error.strerror}.") from None
    return path


def read_baseline(path: str | os.PathLike[str]) -> pd.DataFrame:
    """What `write_baseline` wrote, with any thresholds that were added to it."""
    try:
        with Path(path).open(encoding="utf-8-sig", newline="") as file:
            title, lines = file.readline(1000), csv.reader(file, strict=True)
            if _TITLE not in title:
                raise InputError(f"{path} is not a baseline that this gdbench reads: it must start with {_TITLE!r}")
            header, *rows = [(lines.line_num + 1, row) for row in lines if row] or [(0, [])]
    except OSError as error:
        raise InputError(f"The baseline {path} cannot be read: {error.strerror}.") from None
    except (UnicodeError, csv.Error) as error:
        raise InputError(f"The baseline {path} is damaged ({one_line(error)}).") from None
    if header[1] != _COLUMNS or not rows:
        raise InputError(f"The baseline {path} is damaged: it needs runs, under the columns {','.join(_COLUMNS)}.")
    return pd.DataFrame([_parsed(row, f"The baseline {path} is damaged at line {line}") for line, row in rows])


def _parsed(cells: list[str], place: str) -> dict[str, Any]:
    if len(cells) != len(_COLUMNS):
        raise InputError(f"{place}: it has {len(cells)} cells, and should have {len(_COLUMNS)}.")
    row: dict[str, Any] = dict(zip(_COLUMNS, map(unguarded, cells), strict=True))
    if row["status"] not in STATUSES:
        raise InputError(f"{place}: {row['status']!r} is not a status.")
    for name in (*_COUNTS, *_FLOATS):
        text, unset = row[name], name == "threshold" and not row[name].strip()
        try:
            row[name] = math.nan if unset else int(text) if name in _COUNTS else float(text)
        except ValueError:
            row[name] = -1
        if not (unset or row[name] >= 0):
            raise InputError(f"{place}: {name} must be a number, 0 or more, and is {text!r}.")
    return row


_KEY = [*PAIR, "case", "seed", "repeat"]


def _keyed(old: pd.DataFrame, new: pd.DataFrame) -> list[pd.DataFrame]:
    """Adds what identifies a run. Settings only tell the cases of a grid apart.

    A lone setting may move, with a method's default or with the last digits of 1/β, and it is still the same case.
    """
    counts = pd.concat([table.groupby(PAIR)["settings"].nunique() for table in (old, new)])
    tables = []
    for table in (old, new):
        in_grid = pd.MultiIndex.from_frame(table[PAIR]).isin(counts.index[counts > 1])
        table = table.assign(case=table["settings"].where(in_grid, ""))
        tables.append(table.assign(repeat=table.groupby(_KEY[:-1]).cumcount()))
    return tables


def compare(old: pd.DataFrame, new: pd.DataFrame, threshold: float = 0.1) -> pd.DataFrame:
    """A row for each run of either baseline: whether it is a `regression`, and the `change` in words, or "".

    A count may grow by the share `threshold`. One that is set in `old` applies to every seed of its case.
    """
    if not threshold >= 0:
        raise InputError(f"The threshold must be 0 or more, and is {threshold!r}.")
    old, new = _keyed(old, new)
    old["threshold"] = old["threshold"].fillna(old.groupby(SETTING)["threshold"].transform("first"))
    before, after = (
        {tuple(getattr(row, name) for name in _KEY): row for row in table.itertuples()}
        for table in (old.fillna({"threshold": threshold}), new)
    )
    rows = []
    for key in before | after:
        changes = sorted(_changes(before.get(key), after.get(key)), key=lambda change: not change[0])
        run = after.get(key, before.get(key))
        words = "; ".join(words for _, words in changes)
        rows.append((*(getattr(run, name) for name in _RUN), any(worse for worse, _ in changes), words))
    return pd.DataFrame(rows, columns=[*_RUN, "regression", "change"]).astype({"regression": bool})


def _changes(old: Any, new: Any) -> Iterator[tuple[bool, str]]:
    """Each difference between two rows, with whether it is for the worse."""
    if new is None:
        yield True, "the run is missing"
        return
    violated, was_violated = _names(new, "violated"), _names(old, "violated")
    for names, worse, words in (
        (violated - was_violated, True, "now violated"),
        (_names(old, "held") - _names(new, "held") - violated, True, "held before, and now not confirmed"),
        (was_violated - violated, False, "no longer violated"),
    ):
        if names:
            yield worse, f"{words}: {', '.join(sorted(names))}"
    if old is None:
        yield new.status == "error", "a new run, which crashed" if new.status == "error" else "a new run"
    elif (old.measure, old.tolerance) != (new.measure, new.tolerance):
        aims = (f"a {row.measure} of {row.tolerance:g}" for row in (old, new))
        yield True, "it cannot be compared: the aim was {}, and is now {}".format(*aims)
    elif old.status != new.status:
        yield _SEVERITY[new.status] >= _SEVERITY[old.status], f"the status went from {old.status} to {new.status}"
    elif new.status in SOUND:
        yield from _costs(old, new)


def _names(row: Any, column: str) -> set[str]:
    return set() if row is None else set(getattr(row, column).split(";")) - {""}


def _costs(old: Any, new: Any) -> Iterator[tuple[bool, str]]:
    counts = {"value_evals": "value evaluations", "grad_evals": "gradient evaluations"}
    if new.status == "budget":
        # Runs that never stop early make the same evaluations however slowly they converge.
        counts = (counts if old.budget == new.budget else {}) | {"cost": f"passes to {new.tolerance:g}"}
        # The share applies to the digits gained, which grow in proportion to the steps as evaluations do.
        slack = 1 + old.threshold
        for better, worse, is_regression in ((old.reached, new.reached, True), (new.reached, old.reached, False)):
            if worse > max(better * slack, better ** (1 / slack)):
                yield is_regression, f"the final {new.measure} went from {old.reached:.3g} to {new.reached:.3g}"
    for name, words in counts.items():
        before, after = getattr(old, name), getattr(new, name)
        if max(before, after) > min(before, after) * (1 + old.threshold) * (1 + 1e-12):
            share = f" ({after / before - 1:+.0%})" if before > 0 and math.isfinite(before + after) else ""
            yield after > before, f"{words} went from {before:,.10g} to {after:,.10g}{share}"
