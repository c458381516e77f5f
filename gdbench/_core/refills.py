"""Finds problems that were built on one array while it was being refilled. All would get its last contents."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gdbench._tracing.fingerprint import fingerprint
from gdbench._tracing.precision import is_key
from gdbench.errors import InputError

_ENTRIES_SAMPLED = 1009


class Glimpse(NamedTuple):
    """A hash of some of what an array, or a container's `entry`, held when a problem was built."""

    holder: Any
    entry: Hashable
    contents: str

    @property
    def place(self) -> Hashable:
        """Equal for two views of the same memory."""
        if isinstance(self.holder, np.ndarray):
            return self.holder.ctypes.data, self.holder.shape, self.holder.strides, self.holder.dtype
        return id(self.holder), self.entry


def glimpses(data: Any) -> Iterator[Glimpse]:
    if isinstance(data, np.ndarray):
        yield Glimpse(data, None, _sampled(data))
    elif isinstance(data, dict | list | tuple):
        for entry, value in data.items() if isinstance(data, dict) else enumerate(data):
            yield from glimpses(value)
            is_numeric = isinstance(value, int | float) or hasattr(value, "__array__")
            if is_numeric and not isinstance(data, tuple) and not is_key(value):
                yield Glimpse(data, entry, _sampled(np.asarray(value)))


def _sampled(array: np.ndarray) -> str:
    stride = array.size // _ENTRIES_SAMPLED + 1
    return fingerprint(array.flat[::stride])


def refuse_refills(seen: Iterable[tuple[str, list[Glimpse]]]) -> None:
    """`seen` has each problem's name and glimpses."""
    first_seen: dict[Hashable, tuple[str, str]] = {}
    for name, problem_glimpses in seen:
        for glimpse in problem_glimpses:
            first_name, first_contents = first_seen.setdefault(glimpse.place, (name, glimpse.contents))
            if glimpse.contents != first_contents:
                raise InputError(
                    f"{first_name} and {name} have the very same {type(glimpse.holder).__name__} in their data, and it "
                    "was changed after one of them was built, so both would run on what it holds now. "
                    "Give each problem its own copy."
                )
