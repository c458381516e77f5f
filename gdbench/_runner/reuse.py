"""What a call means for the runs that a folder already has. These are pure functions of rows.

Three rules hold. Runs of two versions of a problem or a method never count together. The seeds of one setting are all
made under the same conditions. And no run is removed unless the call puts as much in its place.
"""

import json
import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from gdbench._core.outcomes import Status
from gdbench._runner.plan import without
from gdbench._store.schema import Pair, RunRow
from gdbench.errors import InputError


class Code(NamedTuple):
    """`slot` tells the problem and the fixed settings. Two versions of a method have different programs in one slot."""

    slot: str
    program: str

    def __str__(self) -> str:
        return f"{self.slot}-{self.program}"

    @staticmethod
    def of(row: RunRow) -> Code:
        slot, _, program = row.code.partition("-")
        return Code(slot, program)


class Request(NamedTuple):
    """What a call asks of one method on one problem.

    Attributes:
        settings: The labels of its grid, which leave out the tuned settings.
        searched: The names of those.
        conditions: A hash of the options, the libraries and the device.
        codes: Its programs, where they can be hashed.
        opaque: Those of `settings` whose runs can never be reused.
    """

    settings: frozenset[str]
    searched: tuple[str, ...]
    seeds: int
    steps: float
    tolerance: float
    dtype: str
    conditions: str
    codes: frozenset[Code] = frozenset()
    opaque: frozenset[str] = frozenset()
    passes: float = math.inf

    def setting_of(self, row: RunRow) -> str:
        """The row's label as it would be in `settings`."""
        if not row.tuned or not self.searched:
            return row.settings
        return json.dumps(without(json.loads(row.settings), self.searched), sort_keys=True)

    def covers(self, row: RunRow) -> bool:
        """Whether it asks for the row's setting, at any seeds."""
        return row.tuned == bool(self.searched) and self.setting_of(row) in self.settings

    def outdates(self, row: RunRow) -> bool:
        """Whether it asks for the row's setting, and cannot reuse any seed of it."""
        return self.covers(row) and (row.conditions != self.conditions or self.setting_of(row) in self.opaque)


class Changes(NamedTuple):
    """The problems and the methods of which the call has another version than the folder."""

    problems: frozenset[str] = frozenset()
    methods: frozenset[str] = frozenset()

    def affect(self, pair: Pair) -> bool:
        problem, method = pair
        return problem in self.problems or method in self.methods


def is_edited(
    method: str, source_differs: bool, stored: Mapping[Pair, Sequence[RunRow]], requests: Mapping[Pair, Request]
) -> bool:
    """Whether a method is not the one that made the stored runs.

    A program in the same slot settles that, for its own problem. For any other, only equal source can vouch.
    """
    unconfirmed = False
    for pair, rows in stored.items():
        results = [row for row in rows if row.is_result]
        if pair[1] != method or not results:
            continue
        current = requests[pair].codes if pair in requests else frozenset()
        slots = {code.slot for code in current}
        comparable = {code for code in map(Code.of, results) if code.slot in slots}
        if not comparable <= current:
            return True
        unconfirmed |= not comparable
    return source_differs and unconfirmed


def refuse_losses(
    folder: str, stored: Mapping[Pair, Sequence[RunRow]], requests: Mapping[Pair, Request], changes: Changes
) -> None:
    """Raises an InputError if the call would remove runs, and put less or nothing in their place."""
    results = {pair: [row for row in rows if row.is_result] for pair, rows in stored.items()}
    for (problem, method), request in requests.items():
        rows = [row for row in results.get((problem, method), ()) if row.is_final]
        shortfall = _shortfall(rows, request, changes.affect((problem, method)))
        if shortfall:
            raise InputError(
                f"{folder} has runs of {method} on {problem} {shortfall}, and this call would replace them with less. "
                "Ask for at least as much, or choose another folder."
            )
    for (problem, method), rows in results.items():
        if not rows or (problem, method) in requests:
            continue
        if problem in changes.problems:
            missing = method if all(pair[1] != method for pair in requests) else problem
            version = f"{method} on an earlier version of {problem}"
        elif method in changes.methods:
            missing = problem
            version = f"an earlier version of {method} on {problem}"
        else:
            continue
        raise InputError(
            f"{folder} has runs of {version}, which would be out of date. Run {missing} too, or choose another folder."
        )


def _shortfall(finals: Sequence[RunRow], request: Request, new_version: bool) -> str:
    """What the runs that the request would replace have more of, or "" if nothing."""
    replaced = [row for row in finals if new_version or request.outdates(row)]
    if not replaced:
        return ""
    seeds = max(row.seed for row in replaced) + 1
    steps = max(row.steps or 0 for row in replaced)
    passes = max(row.cost for row in replaced)
    # A run that has to stay within its tolerance is not stopped by it.
    tolerance = min(math.inf if row.must_stay else row.tolerance for row in replaced)
    settings = len({request.setting_of(row) for row in replaced})
    if seeds > request.seeds:
        return f"with {seeds:,} seeds"
    if steps > request.steps:
        return f"with {steps:,} steps"
    if passes > request.passes:
        return f"with {passes:.6g} passes"
    if tolerance < request.tolerance:
        return f"with the tolerance {tolerance:g}"
    if request.dtype == "float32" and any(row.dtype == "float64" for row in replaced):
        return "in float64"
    if settings > len(request.settings):
        return f"at {settings:,} settings"
    return ""


def superseded(stored: Sequence[RunRow], current: Sequence[RunRow], request: Request, new_version: bool) -> list[bool]:
    """Marks the stored runs of one pair that give way to the call's own runs, which are `current`."""
    keys = {row.key for row in current}
    chosen = {row.settings for row in current if row.is_final}

    def gives_way(row: RunRow) -> bool:
        if new_version or not row.is_result or row.key in keys or request.outdates(row):
            return True
        is_of_another_tuning = not row.is_final or row.settings not in chosen
        return row.tuned and request.covers(row) and is_of_another_tuning

    return list(map(gives_way, stored))


def is_new_crash(replaced: Collection[RunRow], current: Collection[RunRow]) -> bool:
    """Whether crashes would take the place of results."""

    def crashes(rows: Collection[RunRow]) -> int:
        return sum(row.is_final and row.status == Status.ERROR for row in rows)

    loses_results = any(row.is_final and row.is_result for row in replaced)
    return loses_results and crashes(current) > crashes(replaced)
