"""Gives each run its own state of the global generators of Python, NumPy and PyTorch, and puts back the user's."""

import pickle
import random
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

_POLL_SECONDS = 0.2


class _Generator(NamedTuple):
    get_state: Callable[[], Any]
    set_state: Callable[[Any], Any]
    seed: Callable[[int], Any]


def _generators() -> dict[str, _Generator]:
    found = {
        "python": _Generator(random.getstate, random.setstate, random.seed),
        "numpy": _Generator(lambda: np.random.get_state(legacy=False), np.random.set_state, np.random.seed),
    }
    torch: Any = sys.modules.get("torch")
    if hasattr(torch, "get_rng_state"):
        found["torch"] = _Generator(
            lambda: torch.get_rng_state().numpy(),
            lambda state: torch.set_rng_state(torch.from_numpy(state)),
            torch.default_generator.manual_seed,
        )
    return found


class RandomStream:
    """The global generators as a program would have them that seeded them once. `was_drawn` says if any was used."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._states: dict[str, Any] = {}
        self.was_drawn = False

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """The caller must have the turn."""
        generators = _generators()
        outer = {name: generator.get_state() for name, generator in generators.items()}
        for name, generator in generators.items():
            if name in self._states:
                generator.set_state(self._states[name])
            else:
                generator.seed(self._seed)
        before = {name: generator.get_state() for name, generator in generators.items()}
        try:
            yield
        finally:
            self._states = {name: generator.get_state() for name, generator in generators.items()}
            self.was_drawn |= pickle.dumps(self._states) != pickle.dumps(before)
            for name, generator in generators.items():
                generator.set_state(outer[name])


class Turns:
    """Lets one thread at a time use the global generators. Python code would gain nothing from running side by side.

    A plain lock would be held for ever by a method that never returns, so a cancelled call loses its turn.
    """

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._holder: tuple[object, threading.Event] | None = None

    def _is_free(self) -> bool:
        return self._holder is None or self._holder[1].is_set()

    @contextmanager
    def taken(self, cancelled: threading.Event) -> Iterator[None]:
        holder = (object(), cancelled)
        with self._condition:
            while not self._condition.wait_for(self._is_free, _POLL_SECONDS):
                if cancelled.is_set():
                    raise CancelledError
            self._holder = holder
        try:
            yield
        finally:
            with self._condition:
                if self._holder is holder:
                    self._holder = None
                self._condition.notify()


TURNS = Turns()
