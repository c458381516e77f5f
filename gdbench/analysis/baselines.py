"""A baseline: a line for each final run, with what does not depend on the machine's load, and its CSV file."""

import csv
import math
import os
from pathlib import Path

import numpy as np
import pandas as pd

from gdbench._core.outcomes import STATUSES, CheckKind, Role, Status, Verdict
from gdbench._store.tables import Tables
from gdbench._support.files import write_text
from gdbench.analysis.cost import PAIR, SETTING, scored, settings_text, target
from gdbench.analysis.spreadsheet import as_csv, unguarded
from gdbench.errors import InputError, one_line

_FORMAT_1_COLUMNS = [
    "threshold",
    *SETTING,
    "seed",
    "status",
    "value_evals",
    "grad_evals",
    "cost",
    "reached",
    "budget",
    "measure",
    "tolerance",
    "held",
    "violated",
]
# The columns that format 2 adds, with the cells that stand in for them in a file of format 1.
_ADDED_CELLS = {"stochastic": "0", "measured": "", "held_out": ""}
_COLUMNS = [*_FORMAT_1_COLUMNS, *_ADDED_CELLS]
# They may be empty or negative.
_ENDS = ["measured", "held_out"]
_COUNTS = ["seed", "value_evals", "grad_evals", "budget", "stochastic"]
_FLOATS = ["threshold", "cost", "reached", "tolerance"]
# What matches a run of one baseline with a run of another; see `with_keys`.
KEY = [*PAIR, "case", "seed", "repeat"]

_TITLE = "# gdbench baseline, format 2."
_COLUMNS_BY_TITLE = {"# gdbench baseline, format 1.": _FORMAT_1_COLUMNS, _TITLE: _COLUMNS}
_HEADER = f"{_TITLE} To allow one case another threshold, put it before the first comma of its line.\n"
# A run that ends within this factor of its rounding floor ends somewhere else on another machine.
_NOISE = 1000


def baseline(tables: Tables) -> pd.DataFrame:
    """A row for each final run. `held` and `violated` list guarantees, and `settings` leaves out what was tuned.

    `measured` is the last value of a recorded measure, or the last loss of a stochastic run that has no f*.

    Args:
        tables: Results, from `gb.run` or `gb.load`.

    >>> from gdbench.analysis import regression
    >>> import gdbench as gb
    >>> results = gb.run("boyd", ["gd", "nesterov"])
    >>> regression.baseline(results)["status"].tolist()
    ['converged', 'converged']
    """
    # Judged beside the others, a run would seem to regress when another method improved.
    runs = scored(tables, alone=True)
    reached = np.maximum(runs["reached"], _NOISE * runs["resolution"])
    stochastic = tables.stored["must_stay"].loc[runs.index]
    on_loss = stochastic & (runs["solved_by"] == "lowest") & runs["measure"].isin(["gap", "gradient"])
    table = runs.assign(
        stochastic=stochastic.astype(int),
        measured=_above_rounding(runs["measured"].mask(on_loss, runs["value"]), runs["dtype"]),
        held_out=_above_rounding(runs["held_out"], runs["dtype"]),
        threshold=np.nan,
        settings=_untuned_settings(tables, runs),
        reached=[float(f"{value:.4g}") for value in reached],
        cost=runs["cost"].round(6),
        tolerance=target(tables),
        held=_held(tables, runs),
        violated=_violated(tables, runs),
    )
    return table[_COLUMNS].sort_values(PAIR, kind="stable", ignore_index=True)


def _above_rounding(values: pd.Series, dtypes: pd.Series) -> list[float]:
    """The values to six digits. All that are within rounding of zero become the same small number."""
    floor = _NOISE * dtypes.map({dtype: float(np.finfo(dtype).eps) for dtype in ("float32", "float64")})
    return [float(f"{value:.6g}") for value in values.mask(values.abs() < floor, floor)]


def _untuned_settings(tables: Tables, runs: pd.DataFrame) -> list[str]:
    keys = list(zip(runs["method"], runs["settings"], strict=True))
    texts = {}
    for method, settings in set(keys):
        texts[method, settings] = settings_text(settings, digits=10, without=tables.manifest.methods[method].searched)
    return [texts[key] for key in keys]


def _listed(checks: pd.DataFrame, keys: list[str]) -> pd.Series:
    """For each value of the `keys`, its guarantees in order, with a semicolon after each."""
    rows = checks[[*keys, "guarantee"]].drop_duplicates().sort_values("guarantee")
    terminated = rows["guarantee"].astype(object) + ";"
    return terminated.groupby([rows[key] for key in keys]).sum()


def _held(tables: Tables, runs: pd.DataFrame) -> list[str]:
    checks = tables.checks
    held = checks[(checks["verdict"] == Verdict.HELD) & (checks["kind"] == CheckKind.CLAIM)]
    texts = _listed(held, ["run"]).reindex(runs.index, fill_value="")
    return [text.removesuffix(";") for text in texts]


def _violated(tables: Tables, runs: pd.DataFrame) -> list[str]:
    """What failed in each run, and then what failed while its method was tuned on its problem."""
    failed = tables.checks[tables.checks["blame"] != ""]
    in_run = _listed(failed, ["run"]).reindex(runs.index, fill_value="")

    trials = tables.runs[tables.runs["role"] == Role.TUNING]
    failed_trials = failed.loc[failed["run"].isin(trials["run"]), [*PAIR, "guarantee"]]
    crashed_trials = trials.loc[trials["status"] == Status.ERROR, PAIR].assign(guarantee="a crash")
    faults = pd.concat([failed_trials, crashed_trials])
    faults["guarantee"] = faults["guarantee"] + " in tuning"
    in_tuning = _listed(faults, PAIR).reindex(pd.MultiIndex.from_frame(runs[PAIR]), fill_value="")

    texts = in_run.to_numpy(object) + in_tuning.to_numpy(object)
    return [text.removesuffix(";") for text in texts]


def whole(tables: Tables) -> Tables:
    """Refuses results whose last call did not finish."""
    if not tables.manifest.complete:
        raise InputError(
            "The last call on these results did not finish, so they may lack runs or hold those of the call before it. "
            "Repeat the call to finish it."
        )
    return tables


def with_keys(old: pd.DataFrame, new: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Adds the columns of `KEY` to two baselines: `case` is the settings within a grid, and `repeat` numbers twins.

    A lone setting may move, with a method's default or with the last digits of 1/β, and it is still the same case.
    """
    setting_counts = pd.concat([table.groupby(PAIR)["settings"].nunique() for table in (old, new)])
    grids = setting_counts.index[setting_counts > 1]

    def keyed(table: pd.DataFrame) -> pd.DataFrame:
        in_grid = pd.MultiIndex.from_frame(table[PAIR]).isin(grids)
        table = table.assign(case=table["settings"].where(in_grid, ""))
        return table.assign(repeat=table.groupby([*PAIR, "case", "seed"]).cumcount())

    return keyed(old), keyed(new)


def write_baseline(tables: Tables, path: str | os.PathLike[str]) -> Path:
    """Writes `baseline` as CSV, and returns its path.

    Args:
        tables: Results, from `gb.run` or `gb.load`.
        path: If the file is already a baseline, the thresholds that were set in it are kept. Any other is refused.

    >>> import tempfile
    >>> from gdbench.analysis import regression
    >>> import gdbench as gb
    >>> results = gb.run("boyd", ["gd", "nesterov"])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     print(regression.write_baseline(results, f"{folder}/baseline.csv").read_text())
    # gdbench baseline, format 2. ...
    """
    path = Path(path)
    table = baseline(whole(tables))
    if path.is_file() and path.stat().st_size:
        old, new = with_keys(read_baseline(path), table)
        matched = new[KEY].merge(old[[*KEY, "threshold"]], on=KEY, how="left")
        table["threshold"] = matched["threshold"].to_numpy()
    text = _HEADER + as_csv(table)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_text(path, text)
    except OSError as error:
        raise InputError(f"The baseline cannot be written to {path}: {error.strerror}.") from None
    return path


def read_baseline(path: str | os.PathLike[str]) -> pd.DataFrame:
    """What `write_baseline` wrote, with any thresholds that were added to it.

    Args:
        path: The CSV file. A damaged one is refused, with the line at fault.

    >>> import tempfile
    >>> from gdbench.analysis import regression
    >>> import gdbench as gb
    >>> results = gb.run("boyd", ["gd", "nesterov"])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = regression.write_baseline(results, f"{folder}/baseline.csv")
    ...     regression.read_baseline(path)["method"].tolist()
    ['gd', 'nesterov']
    """
    columns, lines = _read_cells(path)
    if len(lines) < 2 or lines[0][1] != columns:
        raise InputError(f"The baseline {path} is damaged: it needs runs, under the columns {','.join(columns)}.")
    rows = []
    for line_number, cells in lines[1:]:
        rows.append(_parse_row(columns, cells, f"The baseline {path} is damaged at line {line_number}"))
    return pd.DataFrame(rows)


def _read_cells(path: str | os.PathLike[str]) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The columns of the file's format, and the number and the cells of each line after the title that is not blank."""
    try:
        with Path(path).open(encoding="utf-8-sig", newline="") as file:
            first_line = file.readline(1000)
            formats = [columns for title, columns in _COLUMNS_BY_TITLE.items() if title in first_line]
            if not formats:
                raise InputError(f"{path} is not a baseline that this gdbench reads: it must start with {_TITLE!r}")
            reader = csv.reader(file, strict=True)
            return formats[0], [(reader.line_num + 1, cells) for cells in reader if cells]
    except OSError as error:
        raise InputError(f"The baseline {path} cannot be read: {error.strerror}.") from None
    except (UnicodeError, csv.Error) as error:
        raise InputError(f"The baseline {path} is damaged ({one_line(error)}).") from None


def _parse_row(columns: list[str], cells: list[str], place: str) -> dict[str, str | float]:
    """`place` starts the message of any error."""
    if len(cells) != len(columns):
        raise InputError(f"{place}: it has {len(cells)} cells, and should have {len(columns)}.")
    texts = _ADDED_CELLS | dict(zip(columns, map(unguarded, cells), strict=True))
    if texts["status"] not in STATUSES:
        raise InputError(f"{place}: {texts['status']!r} is not a status.")
    numbers = {name: _parse_number(name, texts[name], place) for name in (*_COUNTS, *_FLOATS)}
    ends = {name: _parse_end(name, texts[name], place) for name in _ENDS}
    row: dict[str, str | float] = {**texts, **numbers, **ends}
    return {name: row[name] for name in _COLUMNS}


def _parse_end(name: str, text: str, place: str) -> float:
    try:
        return float(text.strip() or "nan")
    except ValueError:
        raise InputError(f"{place}: {name} must be a number or empty, and is {text!r}.") from None


def _parse_number(name: str, text: str, place: str) -> float:
    if name == "threshold" and not text.strip():
        return math.nan
    try:
        value = int(text) if name in _COUNTS else float(text)
    except ValueError:
        value = math.nan
    if not value >= 0:
        raise InputError(f"{place}: {name} must be a number, 0 or more, and is {text!r}.")
    return value
