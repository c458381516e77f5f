"""NumPy's idle BLAS threads spin on cores that XLA needs, so a call uses one and then restores their number."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import threadpool_limits

_lock = threading.Lock()
_limit = ExitStack()
_calls = 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The number belongs to the process, so of calls that overlap only the last to end restores it."""
    global _calls
    with _lock:
        if _calls == 0:
            _limit.enter_context(threadpool_limits(1, "blas"))
        _calls += 1
    try:
        yield
    finally:
        with _lock:
            _calls -= 1
            if _calls == 0:
                _limit.close()
