"""`study`: the three errors and the learning curves of a data set, or the tour of every theorem."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd

from gdbench._core.outcomes import SOUND, Status
from gdbench._runner.api import Steps
from gdbench._support.validation import NonNegative, Seed, validated
from gdbench.data import DataOptions, load_dataset
from gdbench.data.features import as_dataset
from gdbench.data.sources import read_rows
from gdbench.errors import InputError, counted, for_console, printable_lines
from gdbench.learning.curves import Model, Repeats, curves_of, mean_curves
from gdbench.learning.decomposition import Decomposition, decompose
from gdbench.learning.samples import Share, choose_family, defaults, unprepared
from gdbench.learning.theory.evidence import CAUGHT, NOT_CAUGHT, Finding
from gdbench.learning.theory.tour import Tour, tour

METHODS = ("gd", "optax.lbfgs")


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """What `study` found. See there for an example.

    Args:
        model: The data, the family, and how the rows were split and prepared.
        why: How the family was chosen.
        notes: Sentences on what was done to the data, such as which rows were dropped.
        decomposition: The three errors along each run.
        curves: The table of `learning_curves`.
        curve_failures: The first failure in any runs that the curves needed.
        tour: The experiments on the theorems. None for a study of your own data.
    """

    model: Model
    why: str
    notes: tuple[str, ...]
    decomposition: Decomposition
    curves: pd.DataFrame
    curve_failures: list[str]
    tour: Tour | None

    @property
    def family(self) -> str:
        """The name of the family that was fitted."""
        return self.model.family

    @property
    def checks(self) -> pd.DataFrame:
        """A row per comparison of a bound with an experiment. `wrong` marks bounds that are false on purpose."""
        columns = ["claim", "x", "observed", "bound", "verdict", "wrong", "failures", "trials"]
        if self.tour is None:
            return pd.DataFrame(columns=columns)
        return self.tour.checks[columns]

    def failures(self) -> list[str]:
        """A line for each true bound that was contradicted, each violated guarantee and each crash."""
        lines = list(self.decomposition.results.failures())
        if self.tour:
            lines += self.tour.population.results.failures()
            lines += self.tour.network.results.failures()
        lines += self.curve_failures
        for row in self.checks.itertuples():
            if row.verdict == Finding.CONTRADICTED and not row.wrong:
                lines.append(
                    f"{row.claim} is contradicted at {row.x:g}: {row.observed:.3g} against a bound of {row.bound:.3g}"
                )
        return lines

    @property
    def ok(self) -> bool:
        """Whether there are no `failures`."""
        return not self.failures()

    @property
    def setting(self) -> str:
        """The data, the split and the model, in words."""
        model = self.model
        rows = model.rows()
        encoded = as_dataset(model.loaded, rows.train)
        features = counted(encoded.X.shape[1], "feature")
        preparations = []
        if model.standardize:
            preparations.append("standardised on the training rows")
        if model.intercept:
            preparations.append("with an intercept")
        prepared = ", ".join(preparations) or "used as they come"
        family = model.family
        settings = defaults(model.family) | model.settings
        if settings:
            values = ", ".join(f"{key} = {value:g}" for key, value in settings.items())
            family += f" ({values})"
        return (
            f"{model.dataset.name}: {len(rows.train):,} training rows and {len(rows.held):,} held out, of "
            f"{features}, {prepared}. The family is {family}, {self.why}."
        )

    def advice(self) -> list[str]:
        """A line for each method on when more steps stop helping it."""
        lines = []
        for row in self.decomposition.runs.itertuples():
            if pd.notna(row.enough):
                when = f"from step {row.enough:,} on"
                if not self.decomposition.certified:
                    when += " at the earliest"
                lines.append(f"{row.method}: {when}, optimization error is below statistical error.")
            elif row.status in SOUND:
                when = f"after {counted(row.steps, 'step')}"
                remedy = self._remedy(row.status)
                lines.append(f"{row.method}: {when}, optimization error is still the larger. {remedy}.")
        return lines

    def _remedy(self, status: str) -> str:
        remedy = "Take more steps"
        if status == Status.CONVERGED:
            remedy = "The run met its tolerance first"
        if not self.model.standardize:
            remedy += "; standardize may help"
        return remedy

    def verdicts(self) -> pd.DataFrame:
        """`checks`, summed up by claim."""
        checks = self.checks
        checks = checks.assign(
            held=checks["verdict"] == Finding.HELD,
            contradicted=checks["verdict"] == Finding.CONTRADICTED,
        )
        claims = checks.groupby(["claim", "wrong"], sort=False)
        table = claims.agg(
            comparisons=("verdict", "size"),
            trials=("trials", "min"),
            held=("held", "any"),
            contradicted=("contradicted", "any"),
        ).reset_index()
        if_wrong = np.where(table["contradicted"], CAUGHT, NOT_CAUGHT)
        if_true = np.where(table["held"], Finding.HELD.value, Finding.VACUOUS.value)
        if_true = np.where(table["contradicted"], Finding.CONTRADICTED.value, if_true)
        table = table.astype({"trials": "Int64"})
        table["verdict"] = np.where(table["wrong"], if_wrong, if_true)
        return table[["claim", "comparisons", "trials", "verdict"]]

    def report(self, path: str | os.PathLike[str] = "report.html") -> Path:
        """Writes one HTML file that works offline, and returns its path."""
        from gdbench.learning.page import Contents, write_report

        contents = Contents(
            data_name=self.model.dataset.name,
            family=self.family,
            setting=self.setting,
            notes=self.notes,
            advice=self.advice(),
            failures=self.failures(),
            decomposition=self.decomposition,
            curves=self.curves,
            tour=self.tour,
            verdicts=self.verdicts(),
        )
        return write_report(contents, Path(path))

    def __repr__(self) -> str:
        data_lines = "\n".join([self.setting, *self.notes])
        parts = [data_lines, repr(self.decomposition), "\n".join(self.advice())]
        if not self.curves.empty:
            where = "training minimiser"
            if not self.curves["certified"].all():
                where = "lowest training loss found"
            table = mean_curves(self.curves).to_string(index=False, float_format="{:.4g}".format)
            parts.append(f"Learning curve at the {where}, as a mean over splits:\n{table}")
        if self.tour:
            parts.append(self.verdicts().drop(columns="trials").to_string(index=False))
        parts.append("\n".join(self.failures()) or "Nothing was contradicted or violated, and nothing crashed.")
        return for_console(printable_lines("\n\n".join(part for part in parts if part)))


@validated
def study(
    data: Any = None,
    *,
    family: str | None = None,
    method: Any = None,
    steps: Steps = 500,
    seed: Seed = 0,
    l2: NonNegative | None = None,
    held_out: Share = 0.3,
    repeats: Repeats = 5,
    **reading: Unpack[DataOptions],
) -> Study:
    """The error decomposition and the learning curves of `data`. Without it, also every theorem's experiment.

    Args:
        data: Anything that `load_dataset` reads, with its options.
        family: A family on data. By default the labels decide between logistic, softmax and ridge.
        method: Anything that `gb.run` takes, or several. By default "gd" and "optax.lbfgs".
        steps: The most steps that a run takes.
        seed: Picks the splits and the simulations.
        l2: The penalty, if not the family's default.
        held_out: The share of the rows that is held out.
        repeats: How many random splits the learning curves use.
        reading: The options of `load_dataset`. Filling and standardising use the training rows alone.

    Example:
        >>> import gdbench as gb
        >>> data = {"rows": 20, "features": 2, "task": "regression"}
        >>> found = gb.learning.study(data, method="gd", steps=5, repeats=1)
        >>> found.family, found.ok
        ('ridge', True)
    """
    # These two are applied after the split, so that the held-out rows do not affect the scaling.
    intercept = reading.pop("intercept", False)
    standardize = reading.pop("standardize", False)
    touring = data is None
    if touring:
        if reading.get("drop") or any(reading.get(key) is not None for key in ("target", "header", "decimal")):
            raise InputError("target, drop, header and decimal say how to read a file, and no file was given.")
        data = "sklearn:breast_cancer"
        intercept = standardize = True
    loaded = read_rows(data, reading)
    why = "as asked"
    if family is None:
        family, reason = choose_family(unprepared(loaded))
        why = f"because {reason}"
    if method is None:
        method = METHODS
    settings = {}
    if l2 is not None:
        settings["l2"] = l2
    model = Model(loaded, family, settings, held_out, standardize, intercept, seed)
    problem, held = model.problem()
    decomposition = decompose(problem, method, held_out=held, steps=steps)
    curves, failures = curves_of(model, method, steps, repeats)
    experiments = None
    if touring:
        experiments = tour(load_dataset(data), method, steps, seed)
    return Study(model, why, problem.notes, decomposition, curves, failures, experiments)
