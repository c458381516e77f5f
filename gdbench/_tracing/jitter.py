"""The random perturbation that stands for one rounding: how large it is, and how it is drawn."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float, Inexact, UInt32

# A result v is moved by a uniform amount of up to AMPLITUDE·eps·|v|, where rounding moves it by at most eps·|v|/2.
# The sum is itself rounded, so a move below eps·|v|/2 can vanish. That happens once in 2·AMPLITUDE = 16 times, and
# all of 8 copies miss an operation about once in 16⁸ = 4e9 times.
# `test_the_noise_covers_the_true_error` holds the outcome: above the true error, and within 1,000 times its worst.
AMPLITUDE = 8
# In half precision that would be several percent, and would hide even gross failures. Empirical:
# see `test_half_precision_data_does_not_hide_a_wrong_beta`.
HALF_PRECISION_AMPLITUDE = 2
# The share of a perturbation that is the same at every turn of a loop, since a running sum can round one way every
# time. At 1/16 of 8·eps it is eps/2, which is one whole rounding.
_DRIFT = 1 / 16
# 2³² over the golden ratio, roughly. Its multiples spread consecutive integers evenly over 32 bits.
_GOLDEN = np.uint32(0x9E3779B1)


def eps_of(value: Any) -> float:
    """The machine epsilon of an array, or of an abstract one."""
    return float(jnp.finfo(value.dtype).eps)


def rounding_unit(value: Any) -> float:
    """The relative size of the perturbation that stands for one rounding of the value."""
    if jnp.finfo(value.dtype).bits >= 32:
        return eps_of(value) * AMPLITUDE
    return eps_of(value) * HALF_PRECISION_AMPLITUDE


def underflow_unit(value: Any) -> float:
    """The perturbation that stands for flushing the value to zero. Below `tiny` it would itself be flushed."""
    return 4 * float(jnp.finfo(value.dtype).tiny)


def low_bits(value: Float[jax.Array, "*shape"]) -> UInt32[jax.Array, "*shape"]:
    """The low 32 bits of each real number."""
    unsigned = np.dtype(f"uint{8 * value.dtype.itemsize}")
    return lax.bitcast_convert_type(value, unsigned).astype(np.uint32)


def _uniform(bits: UInt32[jax.Array, "*shape"]) -> Float[jax.Array, "*shape"]:
    """Random bits as a number between −1 and 1."""
    signed = lax.bitcast_convert_type(bits, np.int32)
    return signed.astype(np.float32) * np.float32(2.0**-31)


@jax.jit
def jittered(
    copy: Inexact[jax.Array, "*shape"],
    reach: Float[jax.Array, "*#shape"],
    seed: UInt32[jax.Array, ""],
    salts: UInt32[jax.Array, " 3"],
) -> Inexact[jax.Array, "*shape"]:
    """Moves each entry at random by up to its reach. `seed` tells the copies apart, and `salts` the operations.

    The random numbers are a multiply-add hash of an entry's place and its reach, so they differ at each turn of a
    loop, and cost far less to compile and to run than JAX's own.
    """
    reach = jnp.where(jnp.isfinite(reach), reach, 0)
    places = lax.iota(np.uint32, copy.size).reshape(copy.shape)
    keys = low_bits(reach) + places * _GOLDEN
    multiplier = seed * salts[0]
    addend = seed * salts[1]
    drift = seed * salts[2]
    share = _uniform(keys * multiplier + addend) + _DRIFT * _uniform(drift)
    move = reach * share.astype(reach.dtype)
    if jnp.iscomplexobj(copy):
        imaginary_share = _uniform(keys * drift + multiplier)
        move = lax.complex(move, reach * imaginary_share.astype(reach.dtype))
    return copy + move
