"""A method's traced `init` or `step`, made ready for the loop."""

from itertools import compress
from typing import Any

import jax
import numpy as np
from jax.interpreters import partial_eval

from gdbench._core.oracle import Counter
from gdbench._tracing.interpreter import Interpreter, Outcome
from gdbench._tracing.program import Traced


class Counted:
    """What it does not use is removed, and the evaluations that remain are counted."""

    def __init__(self, traced: Traced) -> None:
        self.traced, wanted = traced, [True] * len(traced.jaxpr.outvars)
        self._jaxpr, self._used_arrays, self._used_args = partial_eval.dce_jaxpr_consts(traced.jaxpr, wanted)
        self.uses_seed, self.uses_k = self._used_args[:2]

    def __call__(self, arrays: list[Any], *args: Any) -> tuple[Any, Any]:
        counter = Counter()
        operands = list(compress(jax.tree.leaves(args), self._used_args))
        results, tally = counter.run(self._jaxpr, operands, list(compress(arrays, self._used_arrays)))
        return self.traced.shaped(results), counter.zero() + tally

    def constants(self) -> list[np.ndarray] | None:
        """The number that fills each result, if it does nothing but spread numbers over arrays."""
        jaxpr = self._jaxpr
        atoms = [*jaxpr.outvars, *(atom for equation in jaxpr.eqns for atom in equation.invars)]
        if jaxpr.invars or jaxpr.constvars or any(np.ndim(getattr(atom, "val", 0)) for atom in atoms):
            return None
        spreading = all(each.primitive.name in ("broadcast_in_dim", "convert_element_type") for each in jaxpr.eqns)
        return _Scalars().run(jaxpr, [])[0] if spreading else None


class _Scalars(Interpreter):
    def apply(self, equation: Any, cells: list[Any]) -> Outcome:
        return [np.asarray(cells[0]).astype(equation.outvars[0].aval.dtype)], 0
