"""The threads of one call, and how they end after Ctrl-C or an error."""

import threading
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from types import TracebackType

from gdbench._tracing.user_settings import UserSettings

# How long a cancelled call waits for its threads, in seconds. Neither XLA nor a user's code can be stopped.
_PATIENCE = 2.0


class Schedule(AbstractContextManager["Schedule"]):
    """`jobs` runs whole jobs, which mostly wait for their batches in `batches`. Both follow the caller's JAX."""

    def __init__(self, threads: int, cancelled: threading.Event) -> None:
        self._cancelled = cancelled
        self._settings = UserSettings.current()
        self._local = threading.local()
        self._busy: list[str] = []
        self._condition = threading.Condition()
        self.jobs = ThreadPoolExecutor(threads, initializer=self._follow_caller)
        self.batches = ThreadPoolExecutor(threads, initializer=self._follow_caller)

    def _follow_caller(self) -> None:
        self._local.contexts = ExitStack()  # They last as long as the thread.
        self._local.contexts.enter_context(self._settings.followed())

    @contextmanager
    def busy_with(self, work: str) -> Iterator[None]:
        """Notes what this thread is doing, in case it never returns."""
        with self._condition:
            self._busy.append(work)
        try:
            yield
        finally:
            with self._condition:
                self._busy.remove(work)
                self._condition.notify_all()

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is not None:
            self._cancelled.set()
        for pool in (self.jobs, self.batches):
            pool.shutdown(wait=error is None, cancel_futures=True)
        with self._condition:
            has_ended = self._condition.wait_for(lambda: not self._busy, _PATIENCE)
            if isinstance(error, KeyboardInterrupt) and not has_ended:
                warnings.warn(f"Had not returned: {', '.join(sorted(set(self._busy)))}.", stacklevel=2)
