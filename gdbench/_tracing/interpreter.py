"""Re-runs a traced program equation by equation, through calls and control flow.

On its own it inlines calls and copies constants. Subclasses use it to count evaluations and to measure rounding.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Literal, jaxprs_in_params

from gdbench._tracing.precision import equations

CALLS = frozenset({"jit", "pjit", "closed_call", "core_call", "remat2", "checkpoint"})
CONTAINERS = CALLS | {"custom_jvp_call", "custom_vjp_call", "scan", "while", "cond"}

# The cells that a program returns, and a tally that adds up over every equation that really runs.
Outcome = tuple[list[Any], Any]


def bind(equation: Any, operands: Sequence[Any]) -> list[Any]:
    """The equation's primitive on other operands."""
    result = equation.primitive.bind(*operands, **equation.primitive.get_bind_params(equation.params))
    return list(result) if equation.primitive.multiple_results else [result]


def encloses(equation: Any, wanted: Callable[[Any], bool]) -> bool:
    """Whether the equation is a call or control flow with a wanted equation somewhere inside."""
    inside = (inner for jaxpr in jaxprs_in_params(equation.params) for inner in equations(jaxpr))
    return equation.primitive.name in CONTAINERS and any(map(wanted, inside))


def called_program(equation: Any) -> Any:
    return equation.params.get("jaxpr") or equation.params["call_jaxpr"]


def scan_groups(equation: Any) -> tuple[int, int]:
    """How many of a scan's operands are fixed, and how many are carried."""
    params = equation.params
    if "ft_in" in params:  # JAX 0.12 gives the groups of operands in place of their counts.
        fixed, carried = params["ft_in"].unpack()[:2]
        return len(fixed), len(carried)
    return params["num_consts"], params["num_carry"]


class Interpreter:
    """Each variable holds a cell: here just its value, in a subclass any pytree."""

    def enters(self, equation: Any) -> bool:
        return equation.primitive.name in CALLS

    def prepared(self, jaxpr: Any) -> Any:
        return jaxpr

    def constant(self, value: Any) -> Any:
        return np.array(value) if isinstance(value, np.ndarray) and value.ndim else value

    def value(self, cell: Any) -> Any:
        return cell

    def settled(self, cell: Any) -> Any:
        """The cell in the one structure that a loop's carry must keep."""
        return cell

    def zero(self) -> Any:
        return jnp.zeros((), int)

    def tested(self, going: Any, tally: Any) -> tuple[Any, Any]:
        """Whether a `while` loop goes on, given its own test and its tally so far; and its new tally."""
        return going, tally

    def apply(self, equation: Any, cells: list[Any]) -> Outcome:
        return bind(equation, cells), 0

    def run(self, program: Any, cells: Sequence[Any], consts: Sequence[Any] | None = None) -> Outcome:
        jaxpr = self.prepared(getattr(program, "jaxpr", program))
        if consts is None:
            consts = [self.constant(value) for value in getattr(program, "consts", ())]
        env = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*consts, *cells], strict=True))

        def read(atom: Any) -> Any:
            return self.constant(atom.val) if isinstance(atom, Literal) else env[atom]

        tally = 0
        for equation in jaxpr.eqns:
            name = equation.primitive.name
            rule = getattr(self, f"_{name}", self._call) if self.enters(equation) else self.apply
            results, more = rule(equation, [read(atom) for atom in equation.invars])
            env.update(zip(equation.outvars, results, strict=True))
            tally = tally + more
        return [read(atom) for atom in jaxpr.outvars], tally

    def _body(self, program: Any, cells: Sequence[Any]) -> Outcome:
        results, tally = self.run(program, cells)
        return [self.settled(cell) for cell in results], self.zero() + tally

    def _call(self, equation: Any, cells: list[Any]) -> Outcome:
        return self.run(called_program(equation), cells)

    def _cond(self, equation: Any, cells: list[Any]) -> Outcome:
        branches = [partial(self._body, branch, cells[1:]) for branch in equation.params["branches"]]
        return lax.switch(self.value(cells[0]), branches)

    def _scan(self, equation: Any, cells: list[Any]) -> Outcome:
        params = equation.params
        fixed, carried = scan_groups(equation)

        def step(carry: list[Any], row: list[Any]) -> tuple[list[Any], Any]:
            results, tally = self._body(params["jaxpr"], [*cells[:fixed], *carry, *row])
            return results[:carried], (results[carried:], tally)

        first = [self.settled(cell) for cell in cells[fixed : fixed + carried]]
        last, stacked = lax.scan(step, first, cells[fixed + carried :], params["length"], params["reverse"])
        return [*last, *stacked[0]], stacked[1].sum(0)

    def _while(self, equation: Any, cells: list[Any]) -> Outcome:
        params = equation.params
        tested = params["cond_nconsts"]
        fixed = tested + params["body_nconsts"]

        def test(carry: list[Any], tally: Any) -> tuple[Any, list[Any], Any]:
            (going,), more = self._body(params["cond_jaxpr"], [*cells[:tested], *carry])
            going, tally = self.tested(self.value(going), tally + more)
            return going, carry, tally

        def step(loop: tuple[Any, list[Any], Any]) -> tuple[Any, list[Any], Any]:
            going, before, tally = loop
            carry, more = self._body(params["body_jaxpr"], [*cells[tested:fixed], *before])
            if going.ndim:  # Under `vmap` each lane has its own test, and a lane that has ended keeps its carry.
                carry = jax.tree.map(partial(_select_lanes, going), carry, before)
            return test(carry, tally + more)

        first = test([self.settled(cell) for cell in cells[fixed:]], self.zero())
        return lax.while_loop(lambda loop: loop[0].any(), step, first)[1:]


def _select_lanes(going: Any, new: Any, old: Any) -> Any:
    return lax.select(lax.broadcast_in_dim(going, jnp.shape(new), range(going.ndim)), new, old)
