"""Counts the evaluations that a method really makes, and bounds the turns of its `while` loops."""

from itertools import compress
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, partial_eval
from jaxtyping import Bool, Int

from gdbench._tracing.interpreter import CONTAINERS, Interpreter, Outcome, called_program, encloses, without_dead_code
from gdbench._tracing.precision import equations
from gdbench._tracing.traced import Traced

# The identity, marking a result as evaluated. Its `cost` is (values, gradients, rows read for the values, rows read for
# the gradients). `_Counter` takes it out again. Being linear,
# it also marks the derivative of a gradient, so a Hessian-vector product counts as one gradient.
MARK = "gdbench_counted"
_mark = Primitive(MARK)


def _transposed_mark(cotangent: Any, _: Any, cost: tuple[int, ...]) -> list[Any]:
    return [_mark.bind(ad.instantiate_zeros(cotangent), cost=cost)]


def _batched_mark(operands: Any, axes: Any, cost: tuple[int, ...]) -> tuple[Any, int]:
    (result,), (axis,) = operands, axes
    total = tuple(count * result.shape[axis] for count in cost)
    return _mark.bind(result, cost=total), axis


_mark.def_impl(lambda result, **_: result)
mlir.register_lowering(_mark, lambda _context, result, **_: [result])
_mark.def_abstract_eval(lambda result, **_: result)
ad.deflinear2(_mark, _transposed_mark)
batching.primitive_batchers[_mark] = _batched_mark


def counted_value(value: jax.Array, rows: int) -> jax.Array:
    return _mark.bind(value, cost=(1, 0, rows, 0))


def counted_gradient(gradient: jax.Array, rows: int) -> jax.Array:
    return _mark.bind(gradient, cost=(0, 1, 0, rows))


# A tally is a cost, and then the turns of `while` loops.
_TURNS = 4
_ONE_TURN = np.array([0, 0, 0, 0, 1], np.int64)


def _certain_cost(jaxpr: Any) -> Int[np.ndarray, " 4"]:
    """That of the evaluations which are in no branch and no `while` loop."""
    total = np.zeros(_TURNS, np.int64)
    for equation in jaxpr.eqns:
        if equation.primitive is _mark:
            total += equation.params["cost"]
        elif equation.primitive.name in CONTAINERS - {"cond", "while"}:
            total += equation.params.get("length", 1) * _certain_cost(called_program(equation))
    return total


def _has_uncertain_cost(equation: Any) -> bool:
    may_repeat_or_skip = equation.primitive.name in ("cond", "while")
    return may_repeat_or_skip and encloses(equation, lambda inner: inner.primitive is _mark)


def _is_counted(equation: Any) -> bool:
    return equation.primitive is _mark or equation.primitive.name == "while"


class _Counter(Interpreter):
    """Ends every `while` loop once it has taken `most_turns`, those of the loops inside it included."""

    def __init__(self, most_turns: Int[jax.Array, ""]) -> None:
        self._most_turns = most_turns

    def enters(self, equation: Any) -> bool:
        return equation.primitive.name == "while" or encloses(equation, _is_counted)

    def zero(self) -> Any:
        return np.zeros(_TURNS + 1, np.int64)

    def tested(self, going: Any, tally: Any) -> tuple[Any, Any]:
        return going & (tally[_TURNS] < self._most_turns), tally + _ONE_TURN

    def prepared(self, jaxpr: Any) -> Any:
        return without_dead_code(jaxpr)

    def apply(self, equation: Any, cells: list[Any]) -> Outcome:
        if equation.primitive is _mark:
            return cells, np.array([*equation.params["cost"], 0], np.int64)
        if equation.primitive.name == "custom_linear_solve":
            return self._linear_solve(equation, cells)
        return super().apply(equation, cells)

    def _linear_solve(self, equation: Any, cells: list[Any]) -> Outcome:
        """JAX's iterative solvers hold four programs, of which only `solve` runs."""
        lengths = equation.params["const_lengths"]
        first = lengths.matvec + lengths.vecmat
        constants = cells[first : first + lengths.solve]
        right_side = cells[sum(lengths) :]
        return self.run(equation.params["jaxprs"].solve, [*constants, *right_side])


class Counted:
    """A method's traced `init` or `step`, less what it does not use. `uses` has a flag for each of its arguments."""

    def __init__(self, traced: Traced) -> None:
        self.traced = traced
        every_result = [True] * len(traced.jaxpr.outvars)
        self._jaxpr, self._used_arrays, self.uses = partial_eval.dce_jaxpr_consts(traced.jaxpr, every_result)

    def __call__(
        self, arrays: list[Any], most_turns: Int[jax.Array, ""], *args: Any
    ) -> tuple[Any, Int[jax.Array, " 4"], Bool[jax.Array, ""]]:
        """Its results, the cost of its evaluations, and whether a loop may have been cut short."""
        counter = _Counter(most_turns)
        operands = list(compress(jax.tree.leaves(args), self.uses))
        constants = list(compress(arrays, self._used_arrays))
        results, tally = counter.run(self._jaxpr, operands, constants)
        tally = counter.zero() + tally
        return self.traced.shaped(results), tally[:_TURNS], tally[_TURNS] > most_turns

    @property
    def least_rows(self) -> int:
        """How many rows it reads at least. A value and a gradient share theirs."""
        return int(_certain_cost(self._jaxpr)[2:].max())

    @property
    def has_fixed_cost(self) -> bool:
        """Whether none of its evaluations is in a branch or a `while` loop."""
        return not any(map(_has_uncertain_cost, equations(self._jaxpr)))

    def constants(self) -> list[np.ndarray] | None:
        """The number that fills each result, if the program does nothing but spread numbers over arrays."""
        jaxpr = self._jaxpr
        if jaxpr.invars or jaxpr.constvars:
            return None
        atoms = list(jaxpr.outvars)
        for equation in jaxpr.eqns:
            if equation.primitive.name not in ("broadcast_in_dim", "convert_element_type"):
                return None
            atoms += equation.invars
        if any(np.ndim(getattr(atom, "val", 0)) for atom in atoms):
            return None
        return _Scalars().run(jaxpr, [])[0]


class _Scalars(Interpreter):
    """Follows one number through broadcasts and casts."""

    def apply(self, equation: Any, cells: list[Any]) -> Outcome:
        return [np.asarray(cells[0]).astype(equation.outvars[0].aval.dtype)], 0
