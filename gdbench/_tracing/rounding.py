"""Measures how rounding affects any traced function, by running it beside copies in which every result is perturbed.

Each operation's result is moved at random by several times what rounding could do to it. The perturbations then
grow, shrink and cancel just as real errors do, so the spread of the copies follows the true error through a deep
network or a factorisation, where a worst-case bound would grow exponentially. This is Monte Carlo arithmetic.

Comparisons and other discrete decisions always follow the unperturbed run. That assumes that the branches of a
selection meet where they switch, as they do in any smooth function.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import jaxprs_in_params

from gdbench._tracing.flow import exit_sources
from gdbench._tracing.interpreter import CONTAINERS, Interpreter, Outcome, bind
from gdbench._tracing.precision import equations, is_float, is_inexact, is_key, on_device
from gdbench._tracing.traced import Traced

# A result is moved by up to this many times eps, where rounding moves it by at most eps/2. A perturbation is itself
# rounded, and so vanishes once in 16 times. All of 8 copies miss an operation about once in 16⁸ = 4e9 times.
AMPLITUDE = 8
# In half precision that would be several percent, and would hide even gross failures.
_HALF_PRECISION_AMPLITUDE = 2
# The share of a perturbation that is the same at every turn of a loop: a running sum can round one way every time.
_DRIFT = 1 / 16
# A callback, or a loop that ends at a tolerance, is trusted to this relative accuracy: that of JAX's own solvers.
SOLVER_ACCURACY = 1e-5


def _names(words: str) -> frozenset[str]:
    return frozenset(words.split())


# Each result is a copy of an operand's entry, but for its sign.
_EXACT = _names(
    """broadcast_in_dim concatenate copy copy_p device_put dynamic_slice dynamic_update_slice gather name pad
    optimization_barrier reshape rev scatter sharding_constraint slice split squeeze stack stop_gradient tile
    transpose unstack select_n neg abs max min clamp real imag conj complex sort top_k reduce_max reduce_min cummax
    cummin reduce_window_max reduce_window_min scatter-max scatter-min"""
)
_DECISIONS = _names("sign floor ceil round iota empty empty2")
_SUMS = _names("reduce_sum cumsum reduce_window_sum scatter-add scatter_add scatter-sub")
_PRODUCTS = _names("dot_general conv_general_dilated")
# How many times less accurate than a correctly rounded operation each elementwise function is taken to be.
_ELEMENTWISE = (
    dict.fromkeys(_names("add add_any sub mul div sqrt square one_minus_square nextafter integer_pow"), 1)
    | dict.fromkeys(_names("exp exp2 log log2 log1p expm1 sin cos rsqrt cbrt logistic"), 1)
    | dict.fromkeys(_names("tanh tan sinh cosh asin acos atan atan2 asinh acosh atanh erf pow"), 2)
    | dict.fromkeys(_names("erfc erf_inv lgamma digamma polygamma bessel_i0e bessel_i1e"), 16)
)
# The error of these is absolute near a zero.
_ABSOLUTE = _names("lgamma digamma one_minus_square")
# The error of these grows with the exponent.
_EXPONENTIAL = _names("exp exp2 sinh cosh pow erfc")
# A perturbation can push the operand of these out of their domain.
_BOUNDED_DOMAIN = _names("sqrt rsqrt log log2 log1p pow asin acos acosh atanh erf_inv")


class Cell(NamedTuple):
    """A value and its perturbed copy, which is None while nothing has perturbed it."""

    value: Any
    perturbed: Any = None
    size: Any = None  # Its absolute value, where that is at hand.

    @property
    def copy(self) -> Any:
        return self.value if self.perturbed is None else self.perturbed

    @property
    def magnitude(self) -> Any:
        return jnp.abs(self.value) if self.size is None else self.size


class Perturbation(NamedTuple):
    """What is perturbed besides the operations: x, in units of eps, and the results of solvers, relatively."""

    of_x: Any
    of_solvers: Any


def _unit(value: Any) -> float:
    """The relative size of the perturbation that stands for one rounding of the value."""
    info = jnp.finfo(value.dtype)
    return float(info.eps) * (AMPLITUDE if info.bits >= 32 else _HALF_PRECISION_AMPLITUDE)


def _underflow(value: Any) -> float:
    return 4 * float(jnp.finfo(value.dtype).tiny)


def _eps(value: Any) -> float:
    return float(jnp.finfo(value.dtype).eps)


def _bits(value: Any) -> jax.Array:
    """The low 32 bits of each real number."""
    unsigned = np.dtype(f"uint{8 * value.dtype.itemsize}")
    return lax.bitcast_convert_type(value, unsigned).astype(np.uint32)


def _uniform(bits: jax.Array) -> jax.Array:
    """Random bits as a number between −1 and 1."""
    return lax.bitcast_convert_type(bits, np.int32).astype(np.float32) * np.float32(2.0**-31)


@jax.jit
def _jittered(copy: jax.Array, reach: jax.Array, seed: jax.Array, salts: jax.Array) -> jax.Array:
    """Moves each entry at random by up to its reach.

    The random numbers are a multiply-add hash of an entry's place and its reach, so they differ at each turn of a
    loop, and cost far less to compile and to run than JAX's own.
    """
    reach = jnp.where(jnp.isfinite(reach), reach, 0)
    places = lax.iota(np.uint32, copy.size).reshape(copy.shape)
    keys = _bits(reach) + places * np.uint32(0x9E3779B1)
    multiplier, addend, drift = (seed * salts[index] for index in range(3))
    move = reach * (_uniform(keys * multiplier + addend) + _DRIFT * _uniform(drift)).astype(reach.dtype)
    if jnp.iscomplexobj(copy):
        move = lax.complex(move, reach * _uniform(keys * drift + multiplier).astype(reach.dtype))
    return copy + move


def _is_solver(equation: Any) -> bool:
    """Whether it is a loop that ends on a test of floats, and so is only as accurate as its tolerance."""
    return equation.primitive.name == "while" and bool(exit_sources(equation).floats)


def _is_callback(equation: Any) -> bool:
    """Whether it takes numbers from code that JAX cannot see."""
    name = equation.primitive.name
    return ("callback" in name or name == "ffi_call") and bool(equation.outvars)


def has_black_box(jaxpr: Any) -> bool:
    return any(map(_is_callback, equations(jaxpr)))


class _Perturber(Interpreter):
    def __init__(self, seed: jax.Array, solver_error: jax.Array, black_box: bool) -> None:
        self._seed = seed
        self._solver_error = solver_error
        self._black_box = black_box
        self._salts = np.random.default_rng(0)

    def enters(self, equation: Any) -> bool:
        # Perturbed at every turn, a solver might never meet its tolerance.
        return equation.primitive.name in CONTAINERS and not _is_solver(equation)

    def constant(self, value: Any) -> Cell:
        return Cell(value)

    def value(self, cell: Cell) -> Any:
        return cell.value

    def settled(self, cell: Cell) -> Cell:
        return cell if is_key(jax.typeof(cell.value)) else Cell(cell.value, self._operand(cell))

    def jitter(self, copy: Any, reach: Any) -> jax.Array:
        salts = self._salts.integers(2**32, size=3, dtype=np.uint32) | np.uint32(1)
        real_type = jnp.finfo(copy.dtype).dtype
        return _jittered(copy, jnp.asarray(reach, real_type), self._seed, salts)

    def _operand(self, cell: Cell) -> Any:
        """The cell's copy. A constant below float64 has been cast, which counts as one rounding."""
        kind = jax.typeof(cell.value)
        if cell.perturbed is not None or not is_float(kind) or kind.dtype != np.float32:
            return cell.copy
        # A number that ends in 16 zero bits, such as an entry of a mask or a label, came through the cast exactly.
        if (
            not isinstance(cell.value, jax.Array)
            and not (np.asarray(cell.value, np.float32).view(np.uint32) << 16).any()
        ):
            return cell.value
        value = jnp.asarray(cell.value, kind.dtype)
        was_rounded = _bits(value) << 16 != 0
        return self.jitter(value, jnp.where(was_rounded, _unit(value) * jnp.abs(value), 0))

    def apply(self, equation: Any, cells: list[Cell]) -> Outcome:
        if not equation.outvars:
            return [], 0
        values = bind(equation, [cell.value for cell in cells])
        copies = self._copies(equation, cells, values)
        return [Cell(value, copy) for value, copy in zip(values, copies, strict=True)], 0

    def _copies(self, equation: Any, cells: list[Cell], values: list[Any]) -> Sequence[Any]:
        name = equation.primitive.name
        untouched = all(cell.perturbed is None for cell in cells)
        from_floats = any(is_inexact(atom.aval) for atom in equation.invars)
        to_floats = any(map(is_inexact, values))
        is_exact = name in _EXACT or name in ("convert_element_type", "bitcast_convert_type") or not from_floats
        if name in _DECISIONS or (untouched and (is_exact or not to_floats) and not _is_callback(equation)):
            return [None] * len(values)
        if name == "bitcast_convert_type":
            return self._reinterpreted(equation, cells[0])
        if not to_floats and not _is_callback(equation):
            return self._decided(equation, cells)
        if name in _EXACT:
            copies = bind(equation, [self._operand(cell) for cell in cells])
            return [copy if is_inexact(copy) else None for copy in copies]  # The order of a sort is a decision.
        if name in ("convert_element_type", "reduce_precision"):
            return [self._converted(equation, cells[0], values[0])]
        if name == "rem":
            return [self._remainder(cells[0], cells[1], values[0])]
        if name in _ELEMENTWISE:
            return [self._elementwise(equation, cells, values[0])]
        if name in _PRODUCTS:
            return [self._product(equation, cells)]
        if name in _SUMS:
            return [self._sum(equation, cells, values[0])]
        return self._any_other(equation, cells)

    def _decided(self, equation: Any, cells: list[Cell]) -> Sequence[Any]:
        """Integers and booleans. Only those that go with a perturbed result, as pivots do, have copies."""
        operands = [
            Cell(cell.value) if is_inexact(atom.aval) else cell
            for cell, atom in zip(cells, equation.invars, strict=True)
        ]
        if all(cell.perturbed is None for cell in operands):
            return [None] * len(equation.outvars)
        return bind(equation, [cell.copy for cell in operands])

    def _reinterpreted(self, equation: Any, cell: Cell) -> Sequence[Any]:
        """Float64 goes to a callback, and comes back, as raw bits."""
        (copy,) = bind(equation, [cell.copy])
        if is_float(copy) and self._black_box:
            copy = self.jitter(copy, (_unit(copy) + self._solver_error) * jnp.abs(copy))
        return [copy]

    def _converted(self, equation: Any, cell: Cell, value: Any) -> Any:
        (copy,) = bind(equation, [cell.copy])
        source = equation.invars[0].aval
        if "mantissa_bits" in equation.params:
            unit = _HALF_PRECISION_AMPLITUDE * 2.0 ** -equation.params["mantissa_bits"]
        elif is_inexact(source) and _eps(source) < _eps(value):
            unit = _unit(value)
        else:
            return copy
        return self.jitter(copy, unit * jnp.abs(value) + _underflow(value))

    def _remainder(self, dividend: Cell, divisor: Cell, value: Any) -> Any:
        """The whole quotient is a decision."""
        quotient = jnp.round((dividend.value - value) / divisor.value)
        change = (self._operand(dividend) - dividend.value) - quotient * (self._operand(divisor) - divisor.value)
        return value + change

    def _elementwise(self, equation: Any, cells: list[Cell], value: Any) -> Any:
        name = equation.primitive.name
        # The cast of a factor is no more than the rounding of the product.
        operands = [cell.copy if name in ("mul", "div") else self._operand(cell) for cell in cells]
        (copy,) = bind(equation, operands)
        if name in _BOUNDED_DOMAIN:
            copy = jnp.where(jnp.isnan(copy) & ~jnp.isnan(operands[0]), value, copy)
        size = jnp.abs(value)
        if name in _ABSOLUTE:
            size = size + 1
        if name in _EXPONENTIAL:
            exponent = jnp.abs(jnp.log(size + _underflow(value)))
            size = size * (1 + exponent / 16)
        return self.jitter(copy, _ELEMENTWISE[name] * _unit(value) * size + _underflow(value))

    def _product(self, equation: Any, cells: list[Cell]) -> Any:
        shape = equation.invars[1].aval.shape
        if equation.primitive.name == "dot_general":
            terms = math.prod(shape[axis] for axis in equation.params["dimension_numbers"][0][1])
        else:
            terms = math.prod(shape) // shape[equation.params["dimension_numbers"].rhs_spec[0]]
        magnitudes = [
            jnp.asarray(cell.magnitude, atom.aval.dtype) for cell, atom in zip(cells, equation.invars, strict=True)
        ]
        size = jnp.real(bind(equation, magnitudes)[0])
        (copy,) = bind(equation, [cell.copy for cell in cells])
        return self._accumulated(copy, size, terms, same_way=terms / 32)

    def _sum(self, equation: Any, cells: list[Cell], value: Any) -> Any:
        def summed(part: Any) -> Any:
            operands = [
                jnp.asarray(part(cell), atom.aval.dtype) if is_inexact(atom.aval) else cell.value
                for cell, atom in zip(cells, equation.invars, strict=True)
            ]
            return jnp.abs(bind(equation, operands)[0])

        size = summed(lambda cell: cell.magnitude)
        (copy,) = bind(equation, [cell.copy for cell in cells])
        if equation.primitive.name == "reduce_sum":
            count = max(jnp.size(cells[0].value) // max(value.size, 1), 1)
            return self._accumulated(copy, size, count, same_way=count / 32)
        terms = summed(lambda cell: jnp.ones_like(cell.value))
        return self._accumulated(copy, size, terms, same_way=terms / 4)  # These add one term at a time.

    def _accumulated(self, copy: Any, size: Any, terms: Any, same_way: Any) -> Any:
        """Perturbs a sum of `terms` numbers whose magnitudes add up to `size`.

        Its roundings mostly cancel, which leaves √terms of them. But equal terms round the same way every time,
        and `same_way` roundings can then add up: fewer where XLA keeps several partial sums.
        """
        roundings = terms**0.5 + same_way
        unit = _unit(copy) + roundings * _eps(copy) / 2
        return self.jitter(copy, unit * size + terms * _underflow(copy))

    def _any_other(self, equation: Any, cells: list[Cell]) -> Sequence[Any]:
        """A stable algorithm gives nearly the right result for nearly the right operands, so both are perturbed."""
        inside = [equation, *(each for inner in jaxprs_in_params(equation.params) for each in equations(inner))]
        iterates = any(map(_is_solver, inside))
        calls_out = any(map(_is_callback, inside))
        longest_axis = max((length for atom in equation.invars for length in atom.aval.shape), default=1)

        def jittered(copy: Any, approximate: bool) -> Any:
            if not is_inexact(jax.typeof(copy)):
                return copy
            copy = jnp.asarray(copy)
            unit: Any = _unit(copy) + math.sqrt(longest_axis) * _eps(copy)
            if approximate:
                unit = unit + self._solver_error
            return self.jitter(copy, unit * jnp.abs(copy))

        copies = bind(equation, [jittered(cell.copy, iterates) for cell in cells])
        return [None if is_key(copy) else jittered(copy, iterates or calls_out) for copy in copies]


def constant_cells(arrays: Sequence[jax.Array]) -> list[Cell]:
    """A loss's arrays. Taking the absolute value of a large matrix anew at each point would be most of the cost."""
    cells = []
    for array in arrays:
        is_large = is_float(array) and array.ndim > 1 and array.size > 2**16
        cells.append(Cell(array, size=on_device(np.asarray(array), array.dtype, np.abs) if is_large else None))
    return cells


def spread(
    evaluate: Traced, arrays: Sequence[Cell], seeds: jax.Array, perturbation: Perturbation, x: jax.Array
) -> jax.Array:
    """How far the value and the gradient at x move in the worst of one perturbed copy for each seed, in float64."""
    held = len(evaluate.jaxpr.constvars)
    black_box = has_black_box(evaluate.jaxpr)

    def distances(seed: jax.Array) -> jax.Array:
        perturber = _Perturber(seed, perturbation.of_solvers, black_box)
        point = Cell(x, perturber.jitter(x, perturbation.of_x * _eps(x) * jnp.abs(x)))
        results, _ = perturber.run(evaluate.jaxpr, [*arrays[held:], point], arrays[:held])
        return jnp.stack([_length(jnp.abs(cell.copy - cell.value) + _eps(x) * cell.magnitude) for cell in results])

    found = jax.vmap(distances)(seeds)
    return jnp.where(jnp.isnan(found), jnp.inf, found).max(axis=0)


def _length(errors: jax.Array) -> jax.Array:
    """The norm in float64, where squaring the entries would underflow."""
    errors = errors.astype(jnp.float64).ravel()
    largest = jnp.max(errors) + np.finfo(np.float64).tiny
    return largest * jnp.linalg.norm(errors / largest)
