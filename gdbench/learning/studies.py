"""`study`: the three errors and the learning curves of a data set, or the tour of every theorem."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd

from gdbench._report.text import counted
from gdbench._runner.api import Steps
from gdbench._support.validation import NonNegative, Seed, validated
from gdbench.data import DataOptions, load_dataset
from gdbench.errors import InputError, printable_lines
from gdbench.learning.curves import Model, Repeats, curves_of
from gdbench.learning.decomposition import Decomposition, decompose
from gdbench.learning.samples import Share, choose_family, defaults
from gdbench.learning.theory.tour import Tour, tour

METHODS = ("gd", "optax.lbfgs")


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """`why` says how the family was chosen. `tour` is None for a study of your own data."""

    model: Model
    why: str
    decomposition: Decomposition
    curves: pd.DataFrame
    curve_failures: list[str]
    tour: Tour | None

    @property
    def family(self) -> str:
        return self.model.family

    @property
    def checks(self) -> pd.DataFrame:
        """A row per comparison of a bound with an experiment. `wrong` marks bounds that are false on purpose."""
        columns = ["claim", "x", "observed", "bound", "verdict", "wrong", "failures", "trials"]
        return self.tour.checks[columns] if self.tour else pd.DataFrame(columns=columns)

    def failures(self) -> list[str]:
        """A line for each true bound that was contradicted, each violated guarantee and each crash."""
        parts = [self.decomposition, *([self.tour.population, self.tour.network] if self.tour else [])]
        return [
            *(line for part in parts for line in part.results.failures()),
            *self.curve_failures,
            *(
                f"{row.claim} is contradicted at {row.x:g}: {row.observed:.3g} against a bound of {row.bound:.3g}"
                for row in self.checks.itertuples()
                if row.verdict == "contradicted" and not row.wrong
            ),
        ]

    @property
    def ok(self) -> bool:
        return not self.failures()

    @property
    def setting(self) -> str:
        """The data, the split and the model, in words."""
        model, (train, held) = self.model, self.model.rows()
        prepared = ["standardised on the training rows"] * model.standardize + ["with an intercept"] * model.intercept
        settings = ", ".join(f"{key} = {value:g}" for key, value in (defaults(model.family) | model.settings).items())
        return (
            f"{model.dataset.name}: {len(train):,} training rows and {len(held):,} held out, of "
            f"{counted(model.dataset.X.shape[1], 'feature')}, {', '.join(prepared) or 'used as they come'}. "
            f"The family is {model.family}{f' ({settings})' if settings else ''}, {self.why}."
        )

    def advice(self) -> list[str]:
        """When more steps stop helping each method."""
        lines, doubt = [], "" if self.decomposition.certified else " at the earliest"
        for row in self.decomposition.runs.itertuples():
            if pd.notna(row.enough):
                lines.append(
                    f"{row.method}: from step {row.enough:,} on{doubt}, optimization error is below statistical error."
                )
            elif row.status in ("budget", "converged"):
                remedy = "Take more steps" if row.status == "budget" else "The run met its tolerance first"
                remedy += "" if self.model.standardize else "; standardize may help"
                lines.append(
                    f"{row.method}: after {counted(row.steps, 'step')}, optimization error is still the larger. "
                    f"{remedy}."
                )
        return lines

    def verdicts(self) -> pd.DataFrame:
        """`checks`, summed up by claim."""
        claims = self.checks.groupby(["claim", "wrong"], sort=False)
        table = claims.agg(
            comparisons=("verdict", "size"),
            trials=("trials", "min"),
            held=("verdict", lambda each: (each == "held").sum()),
            contradicted=("verdict", lambda each: (each == "contradicted").sum()),
        ).reset_index()
        verdict = np.where(
            table["wrong"],
            np.where(table["contradicted"] > 0, "wrong on purpose: caught", "wrong on purpose: not caught"),
            np.select([table["contradicted"] > 0, table["held"] > 0], ["contradicted", "held"], "vacuous"),
        )
        return table.astype({"trials": "Int64"}).assign(verdict=verdict)[["claim", "comparisons", "trials", "verdict"]]

    def report(self, path: str | os.PathLike[str] = "report.html") -> Path:
        """Writes one HTML file that works offline."""
        from gdbench.learning.page import write_report

        return write_report(self, Path(path))

    def __repr__(self) -> str:
        means = self.curves.groupby("rows")[["total", "approximation", "generalization"]].mean().reset_index()
        parts = [self.setting, repr(self.decomposition), "\n".join(self.advice())]
        if not means.empty:
            where = "training minimiser" if self.curves["certified"].all() else "lowest training loss found"
            table = means.to_string(index=False, float_format="{:.4g}".format)
            parts.append(f"Learning curve at the {where}, as a mean over splits:\n{table}")
        if self.tour:
            parts.append(self.verdicts().drop(columns="trials").to_string(index=False))
        parts.append("\n".join(self.failures()) or "Nothing was contradicted or violated, and nothing crashed.")
        return printable_lines("\n\n".join(filter(None, parts)))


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
        seed: Picks the splits and the simulations.
        l2: The penalty, if not the family's default.
        held_out: The share of the rows that is held out.
        repeats: How many random splits the learning curves use.
    """
    # A model is scaled on its training rows alone, so these two are not left to the reader.
    intercept, standardize = reading.pop("intercept", False), reading.pop("standardize", False)
    if touring := data is None:
        if reading.get("drop") or any(reading.get(key) is not None for key in ("target", "header", "decimal")):
            raise InputError("target, drop, header and decimal say how to read a file, and no file was given.")
        data, intercept, standardize = "sklearn:breast_cancer", True, True
    dataset = load_dataset(data, **reading)
    why = "as asked"
    if family is None:
        family, reason = choose_family(dataset)
        why = f"because {reason}"
    method = METHODS if method is None else method
    model = Model(dataset, family, {} if l2 is None else {"l2": l2}, held_out, standardize, intercept, seed)
    problem, held = model.problem()
    decomposition = decompose(problem, method, held_out=held, steps=steps)
    curves, failures = curves_of(model, method, steps, repeats)
    return Study(model, why, decomposition, curves, failures, tour(dataset, method, steps, seed) if touring else None)
