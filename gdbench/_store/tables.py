"""The four tables that analyses, reports and users read, put together from a store's parts."""

from collections.abc import Callable, Iterable
from functools import cached_property, wraps
from typing import Any, Concatenate

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Float

from gdbench._core.measures import passes
from gdbench._core.outcomes import Status, Verdict
from gdbench._store.blame import blamed
from gdbench._store.part import renumbered
from gdbench._store.schema import CHECKS, RUNS, SOLUTIONS, STEPS, TableKind
from gdbench._store.store import Store
from gdbench.errors import InputError

# The columns that users see, in order.
_PROBLEM_NUMBERS = "beta mu f_star pl min_curvature local_mu local_beta"
_PROBLEMS = f"problem dim {_PROBLEM_NUMBERS} beta_source mu_source f_star_source quadratic stochastic family"
_RUNS = """run problem method settings seed role status reason steps value_evals grad_evals passes value gap grad_norm
    start_value measure progress predicted_steps seconds learning_rate tuned claims knows note budget tolerance dtype
    solved_by lowest versions held_out accuracy"""
_CHECKS = """run problem method guarantee verdict reason first_violation tightness held unresolved violated
    kind blame left right factor"""
_STEPS = "run step value gap grad_norm grad_evals value_evals passes gap_bound grad_bound held_out"


class Tables:
    """`problems`, `runs`, `checks` and `steps`, each built when first read. `manifest` has all else that was saved."""

    def __init__(self, store: Store) -> None:
        self.manifest = store.manifest
        self.folder = store.folder
        self.cache: dict[Any, Any] = {}
        self._store = store
        self._parts = list(store.selection)

    @property
    def earlier(self) -> int:
        """How many runs the last call on the folder did not ask for."""
        if self.folder is None or not self.manifest.complete or self.manifest.requested is None:
            return 0
        return len(self.runs) - self.manifest.requested

    @property
    def nothing_ran(self) -> bool:
        return bool((self.runs["status"] == Status.SKIPPED).all())

    @cached_property
    def problems(self) -> pd.DataFrame:
        rows = [{"problem": name} | vars(entry) for name, entry in self.manifest.problems.items()]
        table = pd.DataFrame(rows, columns=_PROBLEMS.split())
        return table.astype(dict.fromkeys(_PROBLEM_NUMBERS.split(), float))

    @cached_property
    def stored(self) -> pd.DataFrame:
        """The runs in their final order, each with its `part` and its `local` number there."""
        tables = [self._store.runs_table(part) for part in self._parts]
        runs = pa.concat_tables([RUNS.schema.empty_table(), *tables]).to_pandas()
        runs["part"] = np.repeat(np.arange(len(tables)), [table.num_rows for table in tables])
        for column, names in (("problem", self.manifest.problems), ("method", self.manifest.methods)):
            places = runs[column].map({name: place for place, name in enumerate(names)})
            if places.isna().any():
                raise InputError(f"The results are damaged: some runs belong to a {column} that is not listed.")
            runs[f"{column}_order"] = places
        keys = ["problem_order", "method_order", "role", "budget", "order", "settings", "seed"]
        runs = self._filled_in(runs).sort_values(keys, ignore_index=True)
        return runs.rename(columns={"run": "local"})

    def _filled_in(self, runs: pd.DataFrame) -> pd.DataFrame:
        """With the columns that follow from others where they are not stored, as in format 1."""
        excess = {name: problem.f_star_excess for name, problem in self.manifest.problems.items()}
        return runs.fillna(
            {
                "solved_by": runs["measure"].where(runs["f_star"].notna(), "lowest"),
                "lowest": runs["value"],
                "passes": passes(runs["value_evals"], runs["grad_evals"], runs["fraction"]).fillna(0),
                "allowance": runs["budget"] * runs["fraction"],
                "gap_error": runs["problem"].map(excess).astype(float),
            }
        )

    @cached_property
    def runs(self) -> pd.DataFrame:
        counts = ("steps", "value_evals", "grad_evals")
        runs = self.stored.fillna(dict.fromkeys(counts, 0)).astype(dict.fromkeys(counts, "int64"))
        runs = runs.assign(
            run=runs.index,
            gap=runs["value"] - runs["f_star"],
            seconds=runs["fingerprint"].map(self.manifest.seconds).astype(float),
        )
        return runs[_RUNS.split()]

    def _rows(self, kind: TableKind, runs: Iterable[int] | None = None, failed_only: bool = False) -> list[pa.Table]:
        """Each part's table for the chosen runs, under their final numbers, with each run's rows together."""
        chosen = self.stored
        if runs is not None:
            chosen = chosen.loc[sorted(set(runs))]
        final_numbers = chosen.index.to_numpy()
        local_numbers = chosen["local"].to_numpy()
        found = []
        for part, positions in chosen.groupby("part", sort=False).indices.items():
            table = self._parts[part].read(kind)
            if failed_only:
                table = table.filter(_has_failed(table))
            local = table["run"].to_numpy()
            highest = max(local.max(initial=0), local_numbers[positions].max())
            to_final = np.full(highest + 1, -1)
            to_final[local_numbers[positions]] = final_numbers[positions]
            final = to_final[local]
            table = renumbered(table, final)
            if (final < 0).any():
                table = table.filter(final >= 0)
            found.append(table)
        return found

    def _frame(self, kind: TableKind, runs: Iterable[int] | None = None, failed_only: bool = False) -> pd.DataFrame:
        pieces = [kind.schema.empty_table(), *self._rows(kind, runs, failed_only)]
        table = pa.concat_tables(pieces, promote_options="default")
        run = table["run"].to_numpy()
        if (run[1:] < run[:-1]).any():
            table = table.take(np.argsort(run, kind="stable"))
        return table.to_pandas()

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
        failed = self.failed_checks
        return failed[failed["verdict"] == Verdict.VIOLATED].reset_index(drop=True)

    def _checks(self, failed_only: bool) -> pd.DataFrame:
        checks = self._frame(CHECKS, failed_only=failed_only)
        names = self.stored[["problem", "method"]].take(checks["run"]).reset_index(drop=True)
        return blamed(checks.join(names), self.manifest.problems)[_CHECKS.split()]

    def steps_of(self, runs: Iterable[int] | None) -> pd.DataFrame:
        """The rows of `steps` for some runs. It reads only their files, so it suits results too large for memory.

        Args:
            runs: Numbers from the `run` column, or None for all.

        >>> import gdbench as gb
        >>> gb.run("boyd", ["gd", "nesterov"], steps=2).steps_of([1])["step"].tolist()
        [0, 1, 2]
        """
        steps = self._frame(STEPS, runs)
        f_star = self.stored["f_star"].to_numpy(float)[steps["run"]]
        fraction = self.stored["fraction"].to_numpy(float)[steps["run"]]
        steps["gap"] = steps["value"] - f_star
        from_counts = passes(steps["value_evals"], steps["grad_evals"], fraction)
        steps["passes"] = steps["passes"].fillna(from_counts) if "passes" in steps else from_counts
        usual = _STEPS.split()
        others = sorted(set(steps.columns) - set(usual))
        return steps.reindex(columns=[*usual, *others])

    @cached_property
    def steps(self) -> pd.DataFrame:
        return self.steps_of(None)

    def solution(self, run: int) -> Float[np.ndarray, " dim"]:
        """A run's last iterate, as a flat vector. `problem.layout.unflatten` gives it the problem's shapes.

        Args:
            run: A number from the `run` column.

        >>> import gdbench as gb
        >>> gb.run(gb.Problem(lambda x: (x[0] - 3) ** 2, [0.0], beta=2), "gd").solution(0)
        array([3.])
        """
        if run in self.stored.index:
            (table,) = self._rows(SOLUTIONS, [run])
            if table.num_rows:
                return np.array(table["x"][0].values)
        raise InputError(f"There is no run {run} that took a step.")


def _has_failed(checks: pa.Table) -> pa.Array:
    """Marks the violations, and the claims that failed grossly on an estimated constant."""
    violated = pc.equal(checks["verdict"], Verdict.VIOLATED.value)
    return pc.or_kleene(violated, pc.is_finite(checks["first_violation"]))


def cached[**P, R](function: Callable[Concatenate[Tables, P], R]) -> Callable[Concatenate[Tables, P], R]:
    """Works a function of the tables out once for each set of arguments. Each caller gets its own copy of a frame."""

    @wraps(function)
    def look_up(tables: Tables, /, *args: P.args, **kwargs: P.kwargs) -> R:
        key = (function, args, *kwargs.items())
        if key not in tables.cache:
            tables.cache[key] = function(tables, *args, **kwargs)
        found = tables.cache[key]
        return found.copy() if isinstance(found, pd.DataFrame) else found

    return look_up
