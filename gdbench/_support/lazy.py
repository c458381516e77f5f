"""`functools.cached_property`, less the lock that Python 3.11 shares among all instances of a class.

With that lock, a thread that compiles for one problem holds up the threads of every other.
"""

import functools
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from functools import cached_property as lazy
else:

    class lazy(functools.cached_property):
        def __get__(self, instance: Any, owner: Any = None) -> Any:
            return self if instance is None else vars(instance).setdefault(self.attrname, self.func(instance))


__all__ = ["lazy"]
