"""Measures how rounding affects any traced function, by running it beside copies in which every result is perturbed.

Each operation's result is moved at random by several times what rounding could do to it. The perturbations then
grow, shrink and cancel just as real errors do, so the spread of the copies follows the true error through a deep
network or a factorisation, where a worst-case bound would grow exponentially. This is Monte Carlo arithmetic.

Comparisons and other discrete decisions always follow the unperturbed run. That assumes that the branches of a
selection meet where they switch, as they do in any smooth function.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn
from jaxtyping import Float, UInt32

from gdbench._tracing import primitives
from gdbench._tracing.interpreter import CONTAINERS, Interpreter, Outcome, TurnLimit, bind, nested_equations
from gdbench._tracing.jitter import HALF_PRECISION_AMPLITUDE, eps_of, jittered, low_bits, rounding_unit, underflow_unit
from gdbench._tracing.precision import is_float, is_inexact, is_key, on_device
from gdbench._tracing.primitives import NORMWISE, has_black_box, is_callback, is_solver
from gdbench._tracing.traced import Traced

# A callback, or a loop that ends at a tolerance, is trusted to this relative accuracy: that of JAX's own solvers.
SOLVER_ACCURACY = 1e-5
# The copy of such a loop may take twice the turns of the plain run, and this many more.
_SPARE_TURNS = 32

# A sum of n terms is allowed n divided by one of these as roundings that all go the same way. Both are empirical:
# `test_the_noise_covers_the_true_error` holds them, with its losses "large" and "gather".
_IN_PARTIAL_SUMS = 32  # XLA splits products and `reduce_sum` into several partial sums.
_ONE_AT_A_TIME = 4  # Cumulative sums, windows and scatters add one term at a time.
# The number of entries from which a matrix has its absolute value worked out once, ahead of the program.
_LARGE_MATRIX = 2**16

# The perturbed copy of one result, or None if it equals the result.
Copy = jax.Array | None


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

    of_x: np.float32 | Float[jax.Array, ""]
    of_solvers: np.float32 | Float[jax.Array, ""]


def _operand_types(equation: JaxprEqn) -> list[Any]:
    """The shape and dtype of each operand."""
    return [atom.aval for atom in equation.invars]


def _bind_copies(equation: JaxprEqn, cells: list[Cell]) -> list[jax.Array]:
    return bind(equation, [cell.copy for cell in cells])


def _is_cast_exactly(constant: Any) -> bool:
    """Whether every entry of a NumPy constant ends in 16 zero bits as a float32, as those of masks and labels do."""
    bits = np.asarray(constant, np.float32).view(np.uint32)
    return not (bits << 16).any()


class _Perturber(Interpreter):
    """Runs a program and one perturbed copy of it, side by side in each `Cell`."""

    def __init__(self, seed: UInt32[jax.Array, ""], solver_error: Any, black_box: bool) -> None:
        self._seed = seed
        self._solver_error = solver_error
        self._black_box = black_box
        self._salts = np.random.default_rng(0)

    def enters(self, equation: JaxprEqn) -> bool:
        # A solver is not entered: perturbed at every turn, it might never meet its tolerance.
        return equation.primitive.name in CONTAINERS and not is_solver(equation)

    def constant(self, value: Any) -> Cell:
        return Cell(value)

    def value(self, cell: Cell) -> Any:
        return cell.value

    def settled(self, cell: Cell) -> Cell:
        if is_key(jax.typeof(cell.value)):
            return cell
        return Cell(cell.value, self._operand(cell))

    def jitter(self, copy: jax.Array, reach: Any) -> jax.Array:
        """Moves each entry by up to its reach, with random numbers that no other operation shares."""
        salts = self._salts.integers(2**32, size=3, dtype=np.uint32) | np.uint32(1)
        real_type = jnp.finfo(copy.dtype).dtype
        return jittered(copy, jnp.asarray(reach, real_type), self._seed, salts)

    def _operand(self, cell: Cell) -> Any:
        """The cell's copy. A float32 constant may have been cast from float64, which counts as one rounding."""
        kind = jax.typeof(cell.value)
        is_float32 = is_float(kind) and kind.dtype == np.float32
        if cell.perturbed is not None or not is_float32:
            return cell.copy
        if not isinstance(cell.value, jax.Array) and _is_cast_exactly(cell.value):
            return cell.value
        value = jnp.asarray(cell.value, kind.dtype)
        was_rounded = low_bits(value) << 16 != 0  # The test of `_is_cast_exactly`, entry by entry.
        reach = jnp.where(was_rounded, rounding_unit(value) * jnp.abs(value), 0)
        return self.jitter(value, reach)

    def apply(self, equation: JaxprEqn, cells: list[Cell]) -> Outcome:
        if not equation.outvars:
            return [], 0
        plain = [cell.value for cell in cells]
        if is_solver(equation):
            # Its test and its body get operands that are perturbed apart, so its copy may never meet the tolerance.
            values, turns = TurnLimit(np.iinfo(np.int32).max).run_equation(equation, plain)
            limited = TurnLimit(2 * turns + _SPARE_TURNS)
            copies = self._any_other(equation, cells, lambda operands: limited.run_equation(equation, operands)[0])
        else:
            values = bind(equation, plain)
            copies = self._copies(equation, cells, values)
        return [Cell(value, copy) for value, copy in zip(values, copies, strict=True)], 0

    def _copies(self, equation: JaxprEqn, cells: list[Cell], values: list[jax.Array]) -> Sequence[Copy]:
        """The perturbed copy of each result, by the rule for the equation's kind."""
        name = equation.primitive.name
        from_floats = any(is_inexact(kind) for kind in _operand_types(equation))
        to_floats = any(is_inexact(value) for value in values)
        is_exact = name in primitives.EXACT or name in primitives.CASTS or not from_floats or not to_floats
        adds_error = is_callback(equation) or not is_exact
        carries_error = any(cell.perturbed is not None for cell in cells)
        if name in primitives.DECISIONS or not (adds_error or carries_error):
            return [None] * len(values)
        if name == "bitcast_convert_type":
            return [self._reinterpreted(equation, cells[0])]
        if not to_floats and not is_callback(equation):
            return self._decided(equation, cells)
        if name in primitives.EXACT:
            copies = bind(equation, [self._operand(cell) for cell in cells])
            return [copy if is_inexact(copy) else None for copy in copies]  # The order of a sort is a decision.
        if name in ("convert_element_type", "reduce_precision"):
            return [self._converted(equation, cells[0], values[0])]
        if name == "rem":
            return [self._remainder(cells[0], cells[1], values[0])]
        if name in primitives.ELEMENTWISE:
            return [self._elementwise(equation, cells, values[0])]
        if name in primitives.PRODUCTS:
            return [self._product(equation, cells)]
        if name in primitives.SUMS:
            return [self._sum(equation, cells, values[0])]
        return self._any_other(equation, cells, partial(bind, equation))

    def _decided(self, equation: JaxprEqn, cells: list[Cell]) -> Sequence[Copy]:
        """Integer and boolean results, which follow the unperturbed floats.

        They have copies only if an integer operand has one, as the pivots of a perturbed factorisation do.
        """
        operands = []
        for cell, kind in zip(cells, _operand_types(equation), strict=True):
            operands.append(Cell(cell.value) if is_inexact(kind) else cell)
        if all(cell.perturbed is None for cell in operands):
            return [None] * len(equation.outvars)
        return _bind_copies(equation, operands)

    def _reinterpreted(self, equation: JaxprEqn, cell: Cell) -> jax.Array:
        """A bit cast. Float64 comes back from a callback as raw bits, so the callback's error is added here."""
        (copy,) = bind(equation, [cell.copy])
        if is_float(copy) and self._black_box:
            unit = rounding_unit(copy) + self._solver_error
            return self.jitter(copy, unit * jnp.abs(copy))
        return copy

    def _converted(self, equation: JaxprEqn, cell: Cell, value: jax.Array) -> jax.Array:
        """A change of type, which rounds only if it goes to a coarser float."""
        (copy,) = bind(equation, [cell.copy])
        source = equation.invars[0].aval
        if "mantissa_bits" in equation.params:
            unit = HALF_PRECISION_AMPLITUDE * 2.0 ** -equation.params["mantissa_bits"]
        elif is_inexact(source) and eps_of(source) < eps_of(value):
            unit = rounding_unit(value)
        else:
            return copy
        return self.jitter(copy, unit * jnp.abs(value) + underflow_unit(value))

    def _remainder(self, dividend: Cell, divisor: Cell, value: jax.Array) -> jax.Array:
        """dividend − quotient·divisor, where the whole quotient is a decision and so is that of the plain run."""
        quotient = jnp.round((dividend.value - value) / divisor.value)
        dividend_change = self._operand(dividend) - dividend.value
        divisor_change = self._operand(divisor) - divisor.value
        return value + (dividend_change - quotient * divisor_change)

    def _elementwise(self, equation: JaxprEqn, cells: list[Cell], value: jax.Array) -> jax.Array:
        name = equation.primitive.name
        operands = [cell.copy for cell in cells]
        if name not in ("mul", "div"):  # The perturbation of a product already covers the cast of a constant factor.
            operands = [self._operand(cell) for cell in cells]
        (copy,) = bind(equation, operands)
        if name in primitives.BOUNDED_DOMAIN:
            left_domain = jnp.isnan(copy) & ~jnp.isnan(operands[0])
            copy = jnp.where(left_domain, value, copy)
        size = jnp.abs(value)
        if name in primitives.ABSOLUTE_ERROR:
            size = size + 1
        if name in primitives.EXPONENTIAL:
            # One rounding of the exponent t changes eᵗ by the share |t|·eps/2, which is |t|/16 of a unit of 8·eps.
            exponent = jnp.abs(jnp.log(size + underflow_unit(value)))
            size = size * (1 + exponent / 16)
        unit = primitives.ELEMENTWISE[name] * rounding_unit(value)
        return self.jitter(copy, unit * size + underflow_unit(value))

    def _product(self, equation: JaxprEqn, cells: list[Cell]) -> jax.Array:
        """A matrix product or a convolution. The same product of the magnitudes gives the size of each sum."""
        magnitudes = []
        for cell, kind in zip(cells, _operand_types(equation), strict=True):
            magnitudes.append(jnp.asarray(cell.magnitude, kind.dtype))
        size = jnp.real(bind(equation, magnitudes)[0])
        (copy,) = _bind_copies(equation, cells)
        terms = _terms_of_product(equation)
        return self._accumulated(copy, size, terms, same_way=terms / _IN_PARTIAL_SUMS)

    def _sum(self, equation: JaxprEqn, cells: list[Cell], value: jax.Array) -> jax.Array:
        size = _sum_of(equation, cells, lambda cell: cell.magnitude)
        (copy,) = _bind_copies(equation, cells)
        if equation.primitive.name == "reduce_sum":
            count = max(jnp.size(cells[0].value) // max(value.size, 1), 1)
            return self._accumulated(copy, size, count, same_way=count / _IN_PARTIAL_SUMS)
        counts = _sum_of(equation, cells, lambda cell: jnp.ones_like(cell.value))
        return self._accumulated(copy, size, counts, same_way=counts / _ONE_AT_A_TIME)

    def _accumulated(
        self, copy: jax.Array, size: jax.Array, terms: int | jax.Array, same_way: float | jax.Array
    ) -> jax.Array:
        """Perturbs a sum of `terms` numbers whose magnitudes add up to `size`.

        Each addition rounds by at most size·eps/2. Those roundings mostly cancel, which leaves √terms of them. But
        equal terms round the same way every time, and `same_way` roundings can then add up. Each term may underflow.
        """
        roundings = terms**0.5 + same_way
        unit = rounding_unit(copy) + roundings * eps_of(copy) / 2
        return self.jitter(copy, unit * size + terms * underflow_unit(copy))

    def _any_other(self, equation: JaxprEqn, cells: list[Cell], run: Callable[[list[Any]], Any]) -> Sequence[Copy]:
        """A stable algorithm gives nearly the right result for nearly the right operands, so both are perturbed.

        Its sums are taken to be as long as the longest axis. A solver's tolerance counts on both sides, and a
        callback's on its results.
        """
        inside = [equation, *nested_equations(equation)]
        iterates = any(is_solver(inner) for inner in inside)
        calls_out = any(is_callback(inner) for inner in inside)
        lengths: list[int] = []
        for kind in _operand_types(equation):
            lengths.extend(kind.shape)
        longest_axis = max(lengths, default=1)
        batch_axes = max((kind.ndim - 2 for kind in _operand_types(equation)), default=0)

        def perturbed(copy: Any, approximate: bool) -> Any:
            if not is_inexact(jax.typeof(copy)):
                return copy
            copy = jnp.asarray(copy)
            unit = rounding_unit(copy) + math.sqrt(longest_axis) * eps_of(copy)
            if approximate:
                unit = unit + self._solver_error
            size = jnp.abs(copy)
            if equation.primitive.name in NORMWISE:
                size = jnp.max(size, axis=tuple(range(batch_axes, size.ndim)), keepdims=True, initial=0)
            return self.jitter(copy, unit * jnp.broadcast_to(size, copy.shape))

        operands = [perturbed(cell.copy, approximate=iterates) for cell in cells]
        copies: list[Copy] = []
        for result in run(operands):
            # What a solver decides, such as an active set, is a branch like any other.
            if is_key(result) or (is_solver(equation) and not is_inexact(jax.typeof(result))):
                copies.append(None)
            else:
                copies.append(perturbed(result, approximate=iterates or calls_out))
        return copies


def _terms_of_product(equation: JaxprEqn) -> int:
    """How many terms are summed for each entry of a matrix product or a convolution."""
    right_shape = _operand_types(equation)[1].shape
    dimensions = equation.params["dimension_numbers"]
    if equation.primitive.name == "dot_general":
        (_, contracted_axes), _ = dimensions
        return math.prod(right_shape[axis] for axis in contracted_axes)
    output_features = right_shape[dimensions.rhs_spec[0]]
    return math.prod(right_shape) // output_features


def _sum_of(equation: JaxprEqn, cells: list[Cell], stand_in: Callable[[Cell], jax.Array]) -> jax.Array:
    """The size of the equation's sum, with a stand-in for each float operand. Indices stay as they are."""
    operands = []
    for cell, kind in zip(cells, _operand_types(equation), strict=True):
        if is_inexact(kind):
            operands.append(jnp.asarray(stand_in(cell), kind.dtype))
        else:
            operands.append(cell.value)
    return jnp.abs(bind(equation, operands)[0])


def constant_cell(array: jax.Array) -> Cell:
    """An array of a loss. Taking the absolute value of a large matrix anew at each point would be most of the cost."""
    if is_float(array) and array.ndim > 1 and array.size > _LARGE_MATRIX:
        return Cell(array, size=on_device(np.asarray(array), array.dtype, np.abs))
    return Cell(array)


def spread(
    evaluate: Traced,
    arrays: Sequence[Cell],
    seeds: UInt32[jax.Array, " copies"],
    perturbation: Perturbation,
    x: Float[jax.Array, " dim"],
) -> Float[jax.Array, " 2"]:
    """How far the value and the gradient at x move in the worst of one perturbed copy for each seed, in float64."""
    constant_count = len(evaluate.jaxpr.constvars)
    constants = arrays[:constant_count]
    arguments = arrays[constant_count:]
    black_box = has_black_box(evaluate.jaxpr)

    def distances(seed: jax.Array) -> jax.Array:
        perturber = _Perturber(seed, perturbation.of_solvers, black_box)
        reach = perturbation.of_x * eps_of(x) * jnp.abs(x)
        point = Cell(x, perturber.jitter(x, reach))
        results, _ = perturber.run(evaluate.jaxpr, [*arguments, point], constants)
        lengths = []
        for result in results:
            moved = jnp.abs(result.copy - result.value)
            last_rounding = eps_of(x) * result.magnitude  # So that the error is not 0 where no copy moved.
            lengths.append(_length(moved + last_rounding))
        return jnp.stack(lengths)

    found = jax.vmap(distances)(seeds)
    return jnp.where(jnp.isnan(found), jnp.inf, found).max(axis=0)


def _length(errors: Float[jax.Array, "*shape"]) -> Float[jax.Array, ""]:
    """The norm in float64, scaled by the largest entry so that the squares do not underflow."""
    errors = errors.astype(jnp.float64).ravel()
    largest = jnp.max(errors) + np.finfo(np.float64).tiny
    return largest * jnp.linalg.norm(errors / largest)
