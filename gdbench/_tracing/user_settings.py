"""The user's JAX settings: those that gdbench follows, and those that it sets aside while it works.

JAX keeps a setting that was made in a `with` block to the thread that made it, so each of our threads repeats them.
"""

import math
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import jax

# Global settings that change what a program computes, and that its jaxpr does not show.
_OTHER_SETTINGS = (
    "jax_random_seed_offset",
    "jax_high_dynamic_range_gumbel",
    "jax_optimization_level",
)

_WITHOUT_AIDS: tuple[tuple[Any, Any], ...] = (
    (jax.debug_nans, False),
    (jax.debug_infs, False),
    (jax.debug_key_reuse, False),
    (jax.check_tracer_leaks, False),
    (jax.numpy_dtype_promotion, "standard"),
    (jax.numpy_rank_promotion, "allow"),
)
_TRANSFERS = ("host_to_device", "device_to_device", "device_to_host")

_config: Any = jax.config  # Its settings are made at run time.


def current_device() -> Any:
    """The device of `jax.default_device`, which may also name a platform."""
    chosen = _config.jax_default_device
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)[0]
    return chosen


def device_memory() -> float:
    """In bytes. A CPU has no limit of its own."""
    statistics = current_device().memory_stats() or {}
    return statistics.get("bytes_limit", math.inf)


def result_settings() -> str:
    """All settings in this thread that change results, as text."""
    names = ("jax_default_prng_impl", "jax_threefry_partitionable", *_OTHER_SETTINGS)
    values = [getattr(jax.config, name) for name in names]
    return repr([*values, os.environ.get("XLA_FLAGS", "")])


@contextmanager
def without_debugging_aids() -> Iterator[None]:
    """A diverging run is meant to reach NaN, the loop has to be compiled, and it mixes types and moves data."""
    with ExitStack() as stack:
        for setting, value in _WITHOUT_AIDS:
            if setting.value != value:  # This is entered for every call of a program, and mostly all are so already.
                stack.enter_context(setting(value))
        if _config.jax_disable_jit:
            stack.enter_context(jax.disable_jit(False))
        if any(getattr(_config, f"jax_transfer_guard_{way}") not in (None, "allow") for way in _TRANSFERS):
            stack.enter_context(jax.transfer_guard("allow"))
        yield


@dataclass(frozen=True)
class UserSettings:
    """The settings of one thread that another has to follow. With no `device`, JAX picks its usual one."""

    device: Any
    prng: str
    threefry_partitionable: bool

    @staticmethod
    def current() -> UserSettings:
        return UserSettings(
            _config.jax_default_device, _config.jax_default_prng_impl, _config.jax_threefry_partitionable
        )

    @contextmanager
    def followed(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(jax.default_device(self.device))
            stack.enter_context(jax.default_prng_impl(self.prng))
            stack.enter_context(jax.threefry_partitionable(self.threefry_partitionable))
            stack.enter_context(without_debugging_aids())
            yield
