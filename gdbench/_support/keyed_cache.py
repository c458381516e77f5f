"""A cache that threads can share."""

import threading
from collections.abc import Callable, Hashable
from typing import Any


class KeyedCache:
    """Builds each value once. A thread waits only for another that is building the same key.

    With a `capacity`, it starts afresh when it holds more than that many values.
    """

    def __init__(self, capacity: int | None = None) -> None:
        self._capacity = capacity
        self._values: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def get[T](self, key: Hashable, build: Callable[[], T]) -> T:
        if self._capacity is not None and len(self._values) > self._capacity:
            self.clear()
        values = self._values
        with self._locks.setdefault(key, threading.Lock()):
            if key not in values:
                values[key] = build()
            return values[key]

    def of_object[T](self, source: object, purpose: Hashable, build: Callable[[], T]) -> T:
        """A value made from this very object, which is kept too, so that no other can take its id."""
        _, value = self.get((id(source), purpose), lambda: (source, build()))
        return value

    def clear(self) -> None:
        self._values = {}
        self._locks = {}
