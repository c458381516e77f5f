"""Suite files: TOML whose keys are the keyword arguments of `gb.run`, the families and the methods."""

import dataclasses
import itertools
import math
import os
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gdbench import families
from gdbench._core.method import Method
from gdbench._core.problem import Problem
from gdbench._runner.api import run
from gdbench._runner.resolve import BUNDLED, as_method, as_problem, claims_of, instances, is_spec, listed
from gdbench._support.validation import annotations, checked
from gdbench.errors import InputError, unknown
from gdbench.results import Results

MAX_PROBLEMS = 10_000
MAX_BYTES = 2**24
_RUN_KEYS = ("steps", "tolerance", "measure", "seeds", "dtype", "timing")
_FILE_KEYS = ("data", "matrix")


def bundled_suites() -> dict[str, Path]:
    return {path.stem: path for path in sorted((BUNDLED / "suites").glob("*.toml"))}


@dataclasses.dataclass(frozen=True)
class Suite:
    """A suite as read, with its keys checked. Its problems are built, and its code is run, only when asked for."""

    path: Path
    description: str
    options: dict[str, Any]
    problem_tables: list[dict[str, Any]]
    method_tables: list[dict[str, Any]]

    @staticmethod
    def read(source: str | os.PathLike[str]) -> "Suite":
        """`source` is a TOML file or a bundled suite's name."""
        path = Path(source)
        if not path.is_file():
            if path.suffix or len(path.parts) != 1:
                raise InputError(f"There is no suite file {path}.")
            if str(source) not in bundled_suites():
                raise unknown("suite", str(source), bundled_suites())
            path = bundled_suites()[str(source)]
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than the {MAX_BYTES >> 20} MiB that a suite file may be.")
        try:
            keys = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InputError(f"{path} is not valid TOML: {error}.") from None
        with _at(path):
            known = ("description", *_RUN_KEYS, "problems", "methods")
            for key in keys:
                if key not in known:
                    raise unknown("key", key, known)
            options = {key: checked(key, keys[key], annotations(run)[key]) for key in _RUN_KEYS if key in keys}
            problems, methods = _tables(keys, "problems", "family"), _tables(keys, "methods", "name")
            if not problems:
                raise InputError("It has no problems. Add a [[problems]] table.")
        return Suite(path, str(keys.get("description", "")), options, problems, methods)

    def problems(self) -> list[Problem]:
        planned: list[tuple[int, str, dict[str, Any]]] = []
        for number, table in enumerate(self.problem_tables, 1):
            with _at(self.path, f"problem {number}"):
                for family in listed(table["family"]):
                    planned += [(number, *each) for each in _problem_grid(table | {"family": family}, len(planned))]
        problems = []
        for number, family, keys in planned:
            with _at(self.path, f"problem {number}"):
                files = {key: self._located(keys[key]) for key in _FILE_KEYS if isinstance(keys.get(key), str)}
                problems.append(as_problem(family, self.path.parent, **keys | files))
        return problems

    def _located(self, name: str) -> str:
        return name if name.startswith("sklearn:") else str(self.path.parent / name)

    def methods(self) -> list[Method]:
        methods = []
        for number, table in enumerate(self.method_tables, 1):
            with _at(self.path, f"method {number}"):
                settings = {key: value for key, value in table.items() if key not in ("name", "label")}
                for name in listed(table["name"]):
                    method = as_method(checked("name", name, str), self.path.parent, **settings)
                    label = checked("label", table.get("label", method.name), str)
                    methods.append(dataclasses.replace(method, name=label))
                    claims_of(method)
        return methods


@contextmanager
def _at(path: Path, place: str = "") -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path.name}{place and ', '}{place}: {error}") from error.__cause__


def _tables(keys: dict[str, Any], section: str, required: str) -> list[dict[str, Any]]:
    """A section's tables. A bare name stands for a table with only that name."""
    given = keys.get(section, [])
    tables = [{required: entry} if isinstance(entry, str) else entry for entry in listed(given)]
    for number, table in enumerate(tables, 1):
        if not isinstance(table, dict):
            raise InputError(
                f"Each of the {section} must be a name or a [[{section}]] table, and {table!r} is neither."
            )
        if required not in table:
            raise InputError(
                f"[[{section}]] number {number} has no `{required}` key; it has {', '.join(table) or 'none'}."
            )
    return tables


def _problem_grid(table: dict[str, Any], before: int) -> list[tuple[str, dict[str, Any]]]:
    family = checked("family", table["family"], str)
    builder = families.FAMILIES.get(instances().get(family, table)["family"])
    kinds = annotations(builder) if builder else {}
    axes = {key: value for key, value in table.items() if key != "family" and _is_grid(key, value, kinds.get(key, Any))}
    if (size := before + math.prod(map(len, axes.values()))) > MAX_PROBLEMS:
        raise InputError(f"The suite has at least {size:,} problems, and the limit is {MAX_PROBLEMS:,}.")
    for key in (key for key, values in axes.items() if not values):
        raise InputError(f"The list of values for {key} is empty.")
    grid = []
    for values in itertools.product(*axes.values()):
        chosen = dict(zip(axes, values, strict=True))
        keys = {key: value for key, value in (table | chosen).items() if key != "family"}
        if chosen and (
            stem := keys.get("name", family if family in instances() and family not in families.FAMILIES else None)
        ):
            keys["name"] = f"{stem}({', '.join(f'{key}={value}' for key, value in chosen.items())})"
        grid.append((family, keys))
    return grid


def _is_grid(key: str, value: Any, kind: Any) -> bool:
    """A list is a grid unless the key takes a list."""
    if not isinstance(value, list) or key in ("x0", "x_star"):
        return False
    try:
        checked(key, value, kind)
    except InputError:
        return True
    return kind is Any


def run_suite(
    suite: str | os.PathLike[str] | Suite = "default", methods: Sequence[Any] = (), **options: Any
) -> Results:
    """Runs a suite with any `methods` added to its own. `options` are those of `gb.run`, and replace the suite's."""
    suite = suite if isinstance(suite, Suite) else Suite.read(suite)
    named = [table["name"] for table in suite.method_tables if table.keys() == {"name"}]
    chosen = suite.methods()
    for given in (method for method in listed(methods) if method not in named):
        method = as_method(given)
        if isinstance(given, str) and is_spec(given) and any(method.label == other.label for other in chosen):
            method = dataclasses.replace(method, label=given)
        chosen.append(method)
    return run(suite.problems(), chosen, **suite.options | options)
