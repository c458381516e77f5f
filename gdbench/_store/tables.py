"""The four tables that analyses, reports and users read, put together from a store's parts."""

from collections.abc import Callable, Iterable
from functools import cached_property, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gdbench._core.measures import passes
from gdbench._store.blame import blamed
from gdbench._store.folder import Store
from gdbench._store.part import CHECKS, RUNS, STEPS, renumbered
from gdbench.errors import InputError

P = ParamSpec("P")
R = TypeVar("R")

_PROBLEMS = "dim beta mu f_star pl min_curvature local_mu local_beta"
_DESCRIBED = "beta_source mu_source f_star_source quadratic stochastic family"
_RUNS = """run problem method settings seed role status reason steps value_evals grad_evals passes value gap grad_norm
    start_value measure progress predicted_steps seconds learning_rate tuned claims knows note budget tolerance dtype
    solved_by lowest"""
_CHECKS = """run problem method guarantee verdict reason first_violation tightness held unresolved violated
    kind blame left right factor"""
_STEPS = "run step value gap grad_norm grad_evals value_evals passes gap_bound grad_bound"


class Tables:
    """`problems`, `runs`, `checks` and `steps`, each built when first read. `manifest` has all else that was saved."""

    def __init__(self, store: Store) -> None:
        store.hold()
        self.manifest: dict[str, Any] = store.manifest
        self.folder = store.folder
        self._store, self._parts = store, list(store.parts)
        self.cache: dict[Any, Any] = {}

    @property
    def earlier(self) -> int:
        """How many runs the last call on the folder did not ask for."""
        requested = self.manifest.get("requested") if self.folder and self.manifest["complete"] else None
        return 0 if requested is None else len(self.runs) - requested

    @property
    def nothing_ran(self) -> bool:
        return bool((self.runs["status"] == "skipped").all())

    @cached_property
    def problems(self) -> pd.DataFrame:
        described = self.manifest["problems"]
        rows = [{"problem": name} | entry for name, entry in described.items()]
        table = pd.DataFrame(rows, columns=["problem", *_PROBLEMS.split(), *_DESCRIBED.split()])
        return table.astype(dict.fromkeys(_PROBLEMS.split()[1:], float))

    @cached_property
    def stored(self) -> pd.DataFrame:
        """The runs in their final order, each with its part and its number there."""
        tables = [part.read("runs") for part in self._parts]
        runs = pa.concat_tables([RUNS.empty_table(), *tables]).to_pandas()
        runs["part"] = np.repeat(np.arange(len(tables)), [table.num_rows for table in tables])
        for column in ("problem", "method"):
            runs[f"{column}_order"] = runs[column].map({name: i for i, name in enumerate(self.manifest[column + "s"])})
            if runs[f"{column}_order"].isna().any():
                raise InputError(f"The results are damaged: some runs belong to a {column} that is not listed.")
        # The first release stored none of these columns.
        excess = {name: problem.get("f_star_excess", 0.0) for name, problem in self.manifest["problems"].items()}
        runs = runs.fillna(
            {
                "solved_by": runs["measure"].where(runs["f_star"].notna(), "lowest"),
                "lowest": runs["value"],
                "gap_error": runs["problem"].map(excess).astype(float),
            }
        )
        keys = ["problem_order", "method_order", "role", "budget", "order", "settings", "seed"]
        return runs.sort_values(keys, ignore_index=True).rename(columns={"run": "local"})

    @cached_property
    def runs(self) -> pd.DataFrame:
        runs = self.stored.fillna({"steps": 0, "value_evals": 0, "grad_evals": 0})
        runs = runs.astype(dict.fromkeys(("steps", "value_evals", "grad_evals"), "int64"))
        return runs.assign(
            run=runs.index,
            gap=runs["value"] - runs["f_star"],
            passes=passes(runs["value_evals"], runs["grad_evals"], runs["fraction"]),
            seconds=runs["fingerprint"].map(self.manifest["seconds"]).astype(float),
        )[_RUNS.split()]

    def _rows(self, kind: str, runs: Iterable[int] | None = None, failed_only: bool = False) -> list[pa.Table]:
        """Each part's table for the chosen runs, under their final numbers, with each run's rows together."""
        chosen = self.stored if runs is None else self.stored.loc[sorted(set(runs))]
        numbers, locals_ = chosen.index.to_numpy(), chosen["local"].to_numpy()
        found = []
        for part, positions in chosen.groupby("part", sort=False).indices.items():
            table = self._store.table(self._parts[part], kind)
            table = table.filter(_has_failed(table)) if failed_only else table
            local = table["run"].to_numpy()
            final = np.full(max(local.max(initial=0), locals_[positions].max()) + 1, -1)
            final[locals_[positions]] = numbers[positions]
            table, kept = renumbered(table, final[local]), final[local] >= 0
            found.append(table if kept.all() else table.filter(kept))
        return found

    def _frame(
        self, kind: str, schema: pa.Schema, runs: Iterable[int] | None = None, failed_only: bool = False
    ) -> pd.DataFrame:
        table = pa.concat_tables(
            [schema.empty_table(), *self._rows(kind, runs, failed_only)], promote_options="default"
        )
        run = table["run"].to_numpy()
        return (table if (run[1:] >= run[:-1]).all() else table.take(np.argsort(run, kind="stable"))).to_pandas()

    @cached_property
    def checks(self) -> pd.DataFrame:
        return self._checks(failed_only=False)

    @cached_property
    def failed_checks(self) -> pd.DataFrame:
        """The rows of `checks` that have a `blame`, found without holding the rest."""
        return self._checks(failed_only=True)

    @cached_property
    def violations(self) -> pd.DataFrame:
        """The rows of `checks` that are violated."""
        return self.failed_checks[self.failed_checks["verdict"] == "violated"].reset_index(drop=True)

    def _checks(self, failed_only: bool) -> pd.DataFrame:
        checks = self._frame("checks", CHECKS, failed_only=failed_only)
        named = self.stored[["problem", "method"]].take(checks["run"]).reset_index(drop=True)
        return blamed(checks.join(named), self.manifest["problems"])[_CHECKS.split()]

    def steps_of(self, runs: Iterable[int] | None) -> pd.DataFrame:
        """The rows of `steps` for some runs. It reads only their files, so it suits results too large for memory."""
        steps = self._frame("steps", STEPS, runs)
        f_star, fraction = (self.stored[name].to_numpy(float)[steps["run"]] for name in ("f_star", "fraction"))
        steps["gap"] = steps["value"] - f_star
        steps["passes"] = passes(steps["value_evals"], steps["grad_evals"], fraction)
        return steps.reindex(columns=list(dict.fromkeys([*_STEPS.split(), *sorted(steps.columns)])))

    @cached_property
    def steps(self) -> pd.DataFrame:
        return self.steps_of(None)

    def solution(self, run: int) -> np.ndarray:
        """A run's last iterate, as a flat vector. `problem.layout.unflatten` gives it the problem's shapes."""
        if run not in self.stored.index or not (table := self._rows("solutions", [run])[0]).num_rows:
            raise InputError(f"There is no run {run} that took a step.")
        return np.array(table["x"][0].values)


def _has_failed(checks: pa.Table) -> pa.Array:
    """Marks the violations, and the claims that failed grossly on an estimated constant."""
    return pc.or_kleene(pc.equal(checks["verdict"], "violated"), pc.is_finite(checks["first_violation"]))


def cached(function: Callable[Concatenate[Tables, P], R]) -> Callable[Concatenate[Tables, P], R]:
    """Works a function of the tables out once for each set of arguments. Each caller gets its own copy of a frame."""

    @wraps(function)
    def recall(tables: Tables, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if (key := (function, args, *kwargs.items())) not in tables.cache:
            tables.cache[key] = function(tables, *args, **kwargs)
        found = tables.cache[key]
        return found.copy() if isinstance(found, pd.DataFrame) else found

    return recall
