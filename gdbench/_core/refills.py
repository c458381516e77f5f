"""Finds problems that were built on one array while it was being refilled. All would get its last contents."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np

from gdbench._tracing.fingerprint import fingerprint
from gdbench.errors import InputError

_ENTRIES_SAMPLED = 1009


class Glimpse(NamedTuple):
    """An array or a container of a problem's data, and a hash of some of what it held when the problem was built."""

    holder: Any
    contents: str


def glimpses(data: Any) -> list[Glimpse]:
    leaves = jax.tree.leaves(data)
    found = [Glimpse(leaf, _sampled(leaf)) for leaf in leaves if isinstance(leaf, np.ndarray)]
    if isinstance(data, dict | list):
        numbers = [leaf for leaf in leaves if isinstance(leaf, int | float)]
        found.append(Glimpse(data, fingerprint(numbers, [each.contents for each in found])))
    return found


def _sampled(array: np.ndarray) -> str:
    places = np.linspace(0, array.size - 1, min(array.size, _ENTRIES_SAMPLED)).astype(int)
    return fingerprint(array.flat[places])


def refuse_refills(seen: Iterable[tuple[str, list[Glimpse]]]) -> None:
    """`seen` has each problem's name and glimpses."""
    first_seen: dict[int, tuple[str, str]] = {}
    for name, problem_glimpses in seen:
        for holder, contents in problem_glimpses:
            first_name, first_contents = first_seen.setdefault(id(holder), (name, contents))
            if contents != first_contents:
                raise InputError(
                    f"{first_name} and {name} have the very same {type(holder).__name__} in their data, and it was "
                    "changed after one of them was built, so both would run on what it holds now. "
                    "Give each problem its own copy."
                )
