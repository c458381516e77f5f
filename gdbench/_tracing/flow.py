"""Follows a traced program backwards, to find what flows into some of its results."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var, jaxprs_in_params

from gdbench._tracing.interpreter import CONTAINERS, called_program, scan_groups
from gdbench._tracing.precision import float_types, is_inexact


@dataclass
class Sources:
    """The positions of the inputs that the results depend on, and the floating types met on the way."""

    inputs: set[int] = field(default_factory=set)
    floats: set[np.dtype] = field(default_factory=set)

    def add(self, other: Sources, offset: int = 0) -> None:
        """Merges in the sources of an inner program, whose inputs start at position `offset` here."""
        self.inputs |= {offset + position for position in other.inputs}
        self.floats |= other.floats


def sources(jaxpr: Jaxpr, results: Iterable[int], *, decisions: bool) -> Sources:
    """What flows into the results at these positions.

    With `decisions`, the search also goes through booleans and integers. Without, a number that is only compared
    or used as an index does not count, since its rounding does not carry over.
    """
    found = Sources()
    live: set[Var] = set()  # The variables that are known to flow into the results.

    def follow(atom: Any) -> None:
        if is_inexact(atom.aval):
            found.floats.add(jnp.finfo(atom.aval.dtype).dtype)  # For a complex number, the type of its parts.
        elif not decisions:
            return
        if not isinstance(atom, Literal):
            live.add(atom)

    for position in results:
        follow(jaxpr.outvars[position])
    for equation in reversed(jaxpr.eqns):
        wanted = {position for position, variable in enumerate(equation.outvars) if variable in live}
        if not wanted:
            continue
        inner = _equation_sources(equation, wanted, decisions)
        found.floats |= inner.floats
        for position in inner.inputs:
            follow(equation.invars[position])
    found.inputs = {position for position, variable in enumerate(jaxpr.invars) if variable in live}
    return found


def loop_sources(body: Jaxpr, results: Iterable[int], carried: range, *, decisions: bool) -> Sources:
    """`sources` over any number of turns of a loop, whose first results become the inputs at `carried`."""
    wanted = set(results)
    while True:
        found = sources(body, wanted, decisions=decisions)
        # A carried input is a result of the turn before, so whatever flows into that result counts too.
        fed_back = {carried.index(position) for position in found.inputs if position in carried}
        if fed_back <= wanted:
            break
        wanted |= fed_back
    # A loop that makes no turn returns its first carry.
    found.inputs |= {carried[position] for position in wanted if position < len(carried)}
    return found


def _equation_sources(equation: JaxprEqn, wanted: set[int], decisions: bool) -> Sources:
    name = equation.primitive.name
    params = equation.params
    found = Sources()
    if name == "cond":
        found.inputs.add(0)  # The index of the branch.
        for branch in params["branches"]:
            found.add(sources(branch, wanted, decisions=decisions), offset=1)
    elif name == "scan":
        fixed, carried = scan_groups(equation)
        found = loop_sources(params["jaxpr"], wanted, range(fixed, fixed + carried), decisions=decisions)
    elif name == "while":
        found.add(_body_sources(equation, wanted, decisions), offset=params["cond_nconsts"])
        if decisions:
            found.add(exit_sources(equation))
    elif name in CONTAINERS:
        found = sources(called_program(equation), wanted, decisions=decisions)
    else:  # Any other equation is taken to use all that it is given.
        found.inputs = set(range(len(equation.invars)))
        for inner in jaxprs_in_params(params):
            found.floats |= float_types(inner)
    return found


def _body_sources(loop: JaxprEqn, wanted: set[int], decisions: bool) -> Sources:
    """What flows through the body of a `while` equation into its results, by position among the body's inputs."""
    fixed = loop.params["body_nconsts"]
    carried = range(fixed, fixed + len(loop.outvars))
    return loop_sources(loop.params["body_jaxpr"], wanted, carried, decisions=decisions)


def exit_sources(loop: JaxprEqn) -> Sources:
    """What decides when a `while` equation ends: the constants of its test, and all that feeds the tested carry."""
    constant_count = loop.params["cond_nconsts"]
    test = sources(loop.params["cond_jaxpr"], [0], decisions=True)
    tested_constants = {position for position in test.inputs if position < constant_count}
    tested_carry = {position - constant_count for position in test.inputs if position >= constant_count}
    found = Sources(tested_constants, test.floats)
    found.add(_body_sources(loop, tested_carry, decisions=True), offset=constant_count)
    return found
