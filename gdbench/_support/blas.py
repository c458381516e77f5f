"""NumPy's idle BLAS threads spin on cores that XLA needs, so a call uses one and then restores their number."""

import functools
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_limit = ExitStack()
_calls = 0


@functools.lru_cache(1)
def _libraries(_modules_loaded: int) -> ThreadpoolController:
    """Finding them takes some milliseconds, and only an import adds one."""
    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The number belongs to the process, so of calls that overlap only the last to end restores it."""
    global _calls
    with _lock:
        if _calls == 0:
            _limit.enter_context(_libraries(len(sys.modules)).limit(limits=1, user_api="blas"))
        _calls += 1
    try:
        yield
    finally:
        with _lock:
            _calls -= 1
            if _calls == 0:
                _limit.close()
