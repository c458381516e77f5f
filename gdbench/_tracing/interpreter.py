"""Re-runs a traced program equation by equation, through calls and control flow.

On its own it inlines calls and copies constants. Subclasses use it to count evaluations and to measure rounding.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Jaxpr, JaxprEqn, Literal, jaxprs_in_params
from jax.interpreters import partial_eval

from gdbench._tracing.precision import equations

CALLS = frozenset({"jit", "pjit", "closed_call", "core_call", "remat2", "checkpoint"})
CONTAINERS = CALLS | {"custom_jvp_call", "custom_vjp_call", "scan", "while", "cond"}

# The cells that a program returns, and a tally that adds up over every equation that really runs.
Outcome = tuple[list[Any], Any]


def without_dead_code(jaxpr: Jaxpr) -> Jaxpr:
    """JAX leaves some in the body of a `while` or a solver, such as the gradient beside a Hessian product."""
    every_result = [True] * len(jaxpr.outvars)
    return partial_eval.dce_jaxpr_consts(jaxpr, every_result, instantiate=True)[0]


def bind(equation: JaxprEqn, operands: Sequence[Any]) -> list[Any]:
    """Applies the equation's primitive to other operands."""
    primitive = equation.primitive
    result = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    if primitive.multiple_results:
        return list(result)
    return [result]


def nested_equations(equation: JaxprEqn) -> list[JaxprEqn]:
    """The equations of the programs among an equation's parameters, at any depth."""
    nested: list[JaxprEqn] = []
    for jaxpr in jaxprs_in_params(equation.params):
        nested.extend(equations(jaxpr))
    return nested


def encloses(equation: JaxprEqn, wanted: Callable[[Any], bool]) -> bool:
    """Whether the equation is a call or control flow with a wanted equation somewhere inside."""
    if equation.primitive.name not in CONTAINERS:
        return False
    return any(wanted(inner) for inner in nested_equations(equation))


def called_program(equation: JaxprEqn) -> Jaxpr:
    return equation.params.get("jaxpr") or equation.params["call_jaxpr"]


def scan_groups(equation: JaxprEqn) -> tuple[int, int]:
    """How many of a scan's operands are fixed, and how many are carried. The rest are scanned over."""
    fixed, carried = equation.params["ft_in"].unpack()[:2]
    return len(fixed), len(carried)


class _WhileState(NamedTuple):
    """The carry of a rebuilt `while` loop. Its test runs inside the body, so that the test's tally is counted too."""

    going: jax.Array
    cells: list[Any]
    tally: Any


class Interpreter:
    """Each variable holds a cell: here just its value, and in a subclass any pytree.

    A subclass overrides the methods from `enters` to `apply`.
    """

    def enters(self, equation: JaxprEqn) -> bool:
        """Whether to interpret the inside of a call or of control flow. If not, `apply` gets the equation whole."""
        return equation.primitive.name in CALLS

    def prepared(self, jaxpr: Jaxpr) -> Jaxpr:
        """The program to run in place of this one."""
        return jaxpr

    def constant(self, value: Any) -> Any:
        """The cell for a literal or a constant."""
        if isinstance(value, np.ndarray) and value.ndim:
            return np.array(value)
        return value

    def value(self, cell: Any) -> Any:
        """The plain value in a cell, which decides branches and loops."""
        return cell

    def settled(self, cell: Any) -> Any:
        """The cell in one fixed structure, which a loop's carry and the results of a branch must keep."""
        return cell

    def zero(self) -> Any:
        """The empty tally, as an array."""
        return jnp.zeros((), int)

    def tested(self, going: Any, tally: Any) -> tuple[Any, Any]:
        """Whether a `while` loop goes on, given its own test and its tally so far; and its new tally."""
        return going, tally

    def apply(self, equation: JaxprEqn, cells: list[Any]) -> Outcome:
        """Runs one equation that is not entered."""
        return bind(equation, cells), 0

    def run(self, program: Jaxpr, cells: Sequence[Any], consts: Sequence[Any] | None = None) -> Outcome:
        """Runs a program on the cells. `consts` holds cells that replace the program's own constants."""
        jaxpr = self.prepared(program)
        if consts is None:
            consts = [self.constant(value) for value in program.consts]
        env = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*consts, *cells], strict=True))

        def read(atom: Any) -> Any:
            if isinstance(atom, Literal):
                return self.constant(atom.val)
            return env[atom]

        tally = 0
        for equation in jaxpr.eqns:
            operands = [read(atom) for atom in equation.invars]
            results, more = self.run_equation(equation, operands)
            env.update(zip(equation.outvars, results, strict=True))
            tally = tally + more
        return [read(atom) for atom in jaxpr.outvars], tally

    def run_equation(self, equation: JaxprEqn, cells: list[Any]) -> Outcome:
        if not self.enters(equation):
            return self.apply(equation, cells)
        name = equation.primitive.name
        if name == "cond":
            return self._cond(equation, cells)
        if name == "scan":
            return self._scan(equation, cells)
        if name == "while":
            return self._while(equation, cells)
        return self.run(called_program(equation), cells)

    def _body(self, program: Jaxpr, cells: Sequence[Any]) -> Outcome:
        """Runs a branch or the body of a loop, whose outcome must have the same structure every time."""
        results, tally = self.run(program, cells)
        return [self.settled(cell) for cell in results], self.zero() + tally

    def _cond(self, equation: JaxprEqn, cells: list[Any]) -> Outcome:
        index, *operands = cells
        branches = [partial(self._body, branch, operands) for branch in equation.params["branches"]]
        return lax.switch(self.value(index), branches)

    def _scan(self, equation: JaxprEqn, cells: list[Any]) -> Outcome:
        params = equation.params
        fixed, carried = scan_groups(equation)
        constants = cells[:fixed]
        first_carry = [self.settled(cell) for cell in cells[fixed : fixed + carried]]
        scanned = cells[fixed + carried :]

        def step(carry: list[Any], row: list[Any]) -> tuple[list[Any], Outcome]:
            results, tally = self._body(params["jaxpr"], [*constants, *carry, *row])
            return results[:carried], (results[carried:], tally)

        last_carry, rows = lax.scan(step, first_carry, scanned, params["length"], params["reverse"])
        stacked, tallies = rows
        return [*last_carry, *stacked], tallies.sum(0)

    def _while(self, equation: JaxprEqn, cells: list[Any]) -> Outcome:
        params = equation.params
        body_start = params["cond_nconsts"]
        carry_start = body_start + params["body_nconsts"]
        test_constants = cells[:body_start]
        body_constants = cells[body_start:carry_start]

        def with_test(carry: list[Any], tally: Any) -> _WhileState:
            (going,), more = self._body(params["cond_jaxpr"], [*test_constants, *carry])
            going, tally = self.tested(self.value(going), tally + more)
            return _WhileState(going, carry, tally)

        def step(state: _WhileState) -> _WhileState:
            carry, more = self._body(params["body_jaxpr"], [*body_constants, *state.cells])
            if state.going.ndim:  # Under `vmap` each lane has its own test, and a lane that has ended keeps its carry.
                carry = jax.tree.map(partial(_select_lanes, state.going), carry, state.cells)
            return with_test(carry, state.tally + more)

        first_carry = [self.settled(cell) for cell in cells[carry_start:]]
        first = with_test(first_carry, self.zero())
        last = lax.while_loop(lambda state: state.going.any(), step, first)
        return last.cells, last.tally


class TurnLimit(Interpreter):
    """Its tally is the turns of all `while` loops. Each is cut short once its own, inner ones included, pass `most`."""

    def __init__(self, most: Any) -> None:
        self._most = most

    def enters(self, equation: JaxprEqn) -> bool:
        return _is_while(equation) or encloses(equation, _is_while)

    def tested(self, going: Any, tally: Any) -> tuple[Any, Any]:
        return going & (tally < self._most), tally + 1


def _is_while(equation: JaxprEqn) -> bool:
    return equation.primitive.name == "while"


def _select_lanes(going: jax.Array, new: jax.Array, old: jax.Array) -> jax.Array:
    mask = lax.broadcast_in_dim(going, jnp.shape(new), range(going.ndim))
    return lax.select(mask, new, old)
