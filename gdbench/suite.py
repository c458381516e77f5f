"""Suite files: TOML whose keys are the keyword arguments of `gb.run`, the families and the methods."""

import dataclasses
import itertools
import math
import os
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from gdbench import families
from gdbench._core.method import Method
from gdbench._core.problem import Problem
from gdbench._core.settings import tune
from gdbench._runner.api import run
from gdbench._runner.resolve import BUNDLED, as_call, as_method, as_problem, claims_of, instances, is_spec, listed
from gdbench._support.validation import annotations, checked
from gdbench.errors import InputError, unknown
from gdbench.results import Results

MAX_PROBLEMS = 10_000
MAX_BYTES = 2**24
_BUDGET_KEYS = {"steps", "passes"}
_RUN_KEYS = ("steps", "passes", "tolerance", "measure", "record_every", "seeds", "trials", "dtype", "timing")
_FILE_KEYS = ("data", "held_out", "matrix")

# A TOML table, as it was read.
Table = dict[str, Any]


class _PlannedProblem(NamedTuple):
    """A problem that is yet to be built. `number` counts the suite's [[problems]] tables from 1."""

    number: int
    family: str
    arguments: Table


def bundled_suites() -> dict[str, Path]:
    paths = sorted((BUNDLED / "suites").glob("*.toml"))
    return {path.stem: path for path in paths}


@dataclasses.dataclass(frozen=True)
class Suite:
    """A suite as read, with its keys checked. Its problems are built, and its code is run, only when asked for."""

    path: Path
    description: str
    options: dict[str, Any]
    problem_tables: list[Table]
    method_tables: list[Table]

    @staticmethod
    def read(source: str | os.PathLike[str]) -> Suite:
        """`source` is a TOML file or a bundled suite's name."""
        path = _suite_path(source)
        keys = _read_toml(path)
        with _errors_at(path):
            known = ("description", *_RUN_KEYS, "problems", "methods")
            for key in keys:
                if key not in known:
                    raise unknown("key", key, known)
            types = annotations(run)
            options = {key: checked(key, keys[key], types[key]) for key in _RUN_KEYS if key in keys}
            problem_tables = _tables(keys, "problems", required="family")
            method_tables = _tables(keys, "methods", required="name")
            if not problem_tables:
                raise InputError("It has no problems. Add a [[problems]] table.")
        description = str(keys.get("description", ""))
        return Suite(path, description, options, problem_tables, method_tables)

    def problems(self) -> list[Problem]:
        """Builds every problem. The grids are all spelled out first, so that a mistake in one shows at once."""
        problems = []
        for number, family, arguments in self._planned_problems():
            with _errors_at(self.path, f"problem {number}"):
                problem = as_problem(family, self.path.parent, **self._with_full_paths(arguments))
            problems.append(problem)
        return problems

    def _planned_problems(self) -> list[_PlannedProblem]:
        planned: list[_PlannedProblem] = []
        for number, table in enumerate(self.problem_tables, 1):
            keys = {key: value for key, value in table.items() if key != "family"}
            with _errors_at(self.path, f"problem {number}"):
                for given in listed(table["family"]):
                    family = checked("family", given, str)
                    for arguments in _problem_grid(family, keys, problems_before=len(planned)):
                        planned.append(_PlannedProblem(number, family, arguments))
        return planned

    def _with_full_paths(self, arguments: Table) -> Table:
        """A file's name is relative to the suite file."""
        located = dict(arguments)
        for key in _FILE_KEYS:
            name = arguments.get(key)
            if isinstance(name, str) and not name.startswith("sklearn:"):
                located[key] = str(self.path.parent / name)
        return located

    def methods(self) -> list[Method]:
        """Builds every method, which runs the code of any SPEC."""
        methods = []
        for number, table in enumerate(self.method_tables, 1):
            with _errors_at(self.path, f"method {number}"):
                settings = {
                    key: _as_setting(key, value) for key, value in table.items() if key not in ("name", "label")
                }
                for given in listed(table["name"]):
                    name = checked("name", given, str)
                    method = as_method(name, self.path.parent, **settings)
                    label = checked("label", table.get("label", method.name), str)
                    claims_of(method)  # Refuses an unknown claim here, where its place in the file can be named.
                    methods.append(dataclasses.replace(method, name=label))
        return methods


def _as_setting(key: str, value: Any) -> Any:
    """`{ tune = [low, high] }`, with any `log` or `whole`, is `gb.tune`."""
    if not (isinstance(value, dict) and "tune" in value):
        return value
    bounds = value["tune"]
    if not (isinstance(bounds, list) and len(bounds) == 2 and value.keys() <= {"tune", "log", "whole"}):
        raise InputError(f"Write a range as {key} = {{ tune = [low, high] }}, with log = true if need be.")
    low, high = bounds
    return tune(low, high, value.get("log", False), value.get("whole", False))


def _suite_path(source: str | os.PathLike[str]) -> Path:
    path = Path(source)
    if path.is_file():
        return path
    is_bare_name = not path.suffix and len(path.parts) == 1
    if not is_bare_name:
        raise InputError(f"There is no suite file {path}.")
    bundled = bundled_suites()
    if str(source) not in bundled:
        raise unknown("suite", str(source), bundled)
    return bundled[str(source)]


def _read_toml(path: Path) -> Table:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the {MAX_BYTES >> 20} MiB that a suite file may be.")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None


@contextmanager
def _errors_at(path: Path, place: str = "") -> Iterator[None]:
    """Starts the message of any InputError with the file's name and the place in it."""
    prefix = path.name
    if place:
        prefix += f", {place}"
    try:
        yield
    except InputError as error:
        raise InputError(f"{prefix}: {error}") from error.__cause__


def _tables(keys: Table, section: str, required: str) -> list[Table]:
    """A section's tables. A bare name stands for a table with only that name."""
    tables = []
    for number, table in enumerate(listed(keys.get(section, [])), 1):
        if isinstance(table, str):
            table = {required: table}
        if not isinstance(table, dict):
            raise InputError(
                f"Each of the {section} must be a name or a [[{section}]] table, and {table!r} is neither."
            )
        if required not in table:
            present = ", ".join(table) or "none"
            raise InputError(f"[[{section}]] number {number} has no `{required}` key; it has {present}.")
        tables.append(table)
    return tables


def _problem_grid(family: str, keys: Table, problems_before: int) -> list[Table]:
    """The arguments of each problem that one table stands for. `family` may be an instance's name or a SPEC."""
    types = _argument_types(family)
    axes = {key: value for key, value in keys.items() if _is_grid(key, value, types.get(key, Any))}
    size = problems_before + math.prod(len(values) for values in axes.values())
    if size > MAX_PROBLEMS:
        raise InputError(f"The suite has at least {size:,} problems, and the limit is {MAX_PROBLEMS:,}.")
    for key, values in axes.items():
        if not values:
            raise InputError(f"The list of values for {key} is empty.")

    # A family names its problems after their arguments. An instance's name, or a given one, would be repeated.
    default_name = None
    if family in instances() and family not in families.FAMILIES:
        default_name = family
    grid = []
    for combination in itertools.product(*axes.values()):
        chosen = dict(zip(axes, combination, strict=True))
        arguments = keys | chosen
        name = arguments.get("name", default_name)
        if chosen and name:
            arguments["name"] = as_call(name, chosen)
        grid.append(arguments)
    return grid


def _argument_types(name: str) -> dict[str, Any]:
    """The annotations of a family, or of an instance's family. Those of a SPEC are not known."""
    if name in instances():
        name = instances()[name]["family"]
    if name not in families.FAMILIES:
        return {}
    return annotations(families.FAMILIES[name])


def _is_grid(key: str, value: object, annotation: Any) -> bool:
    """A list is a grid unless the key takes a list."""
    if not isinstance(value, list) or key in ("x0", "x_star"):
        return False
    if annotation is Any:
        return True
    try:
        checked(key, value, annotation)
    except InputError:
        return True
    return False


def run_suite(
    suite: str | os.PathLike[str] | Suite = "default", methods: Sequence[Any] = (), **options: Any
) -> Results:
    """Runs every method of a suite on every problem of it.

    Args:
        suite: A TOML file, or the name of a bundled suite.
        methods: To run beside the suite's own, in any form that `gb.as_method` takes. The summary leads with them.
        **options: Those of `gb.run`. They replace the suite's.

    >>> import pathlib, tempfile
    >>> import gdbench as gb
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "tiny.toml")
    ...     _ = path.write_text('problems = ["huber_valley"]')
    ...     results = gb.run_suite(path, methods=["gd"], steps=50, seeds=1)
    >>> results.runs["status"].tolist()
    ['converged']
    """
    if not isinstance(suite, Suite):
        suite = Suite.read(suite)
    bare_names = [table["name"] for table in suite.method_tables if table.keys() == {"name"}]
    chosen = suite.methods()
    for given in listed(methods):
        method = as_method(given)
        if given in bare_names:  # The suite runs it already.
            place = [other.label for other in chosen].index(method.label)
            chosen[place] = dataclasses.replace(chosen[place], featured=True)
            continue
        label_is_taken = any(method.label == other.label for other in chosen)
        if isinstance(given, str) and is_spec(given) and label_is_taken:
            method = dataclasses.replace(method, label=given)
        chosen.append(dataclasses.replace(method, featured=True))
    defaults = dict(suite.options)
    if options.keys() & _BUDGET_KEYS:  # A budget of either kind replaces the suite's.
        defaults = {key: value for key, value in defaults.items() if key not in _BUDGET_KEYS}
    return run(suite.problems(), chosen, **defaults | options)
