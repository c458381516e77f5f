"""Runs a traced method while tracking which of its arrays are linear in the start and the gradients.

Each variable holds a plain array if it depends on neither, and otherwise a `Linear` or a `Fault`. What decides a
branch or a loop must be a plain array, so a schedule may be any code at all. A fault does no harm until it reaches a
point, so a method may also keep statistics of its gradients.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, Primitive
from jax.interpreters import ad, batching

from gdbench._tracing.counting import MARK
from gdbench._tracing.interpreter import CALLS, Interpreter, Outcome, bind, scan_groups, without_dead_code
from gdbench._tracing.precision import is_float, is_key
from gdbench._tracing.primitives import MOVES, is_callback

# Linear in all of their floats together.
_ADDITIVE = (
    MOVES
    | {MARK, "add", "add_any", "sub", "neg", "reduce_sum", "cumsum"}
    | {"scatter-add", "scatter_add", "scatter-sub"}
)
# Linear in any one operand.
_PRODUCTS = ("mul", "dot_general")
_MOST_TURNS = 10_000
_WORDS = {
    **dict.fromkeys(("sqrt", "rsqrt"), "a square root"),
    **dict.fromkeys(("square", "integer_pow", "pow"), "a power"),
    **dict.fromkeys(("min", "max", "clamp"), "a clip, minimum or maximum"),
    **dict.fromkeys(("lt", "le", "gt", "ge", "eq", "ne"), "a comparison, as in a clip"),
    **dict.fromkeys(_PRODUCTS, "a product of two such arrays"),
    "div": "a division",
    "abs": "an absolute value",
    "sign": "a sign",
    "convert_element_type": "a cast to an integer or to 16 bits",
    "cond": "a branch",
    "while": "a loop that ends on a test, as a line search does",
}
# JAX would compile each of these for each shape, which takes longer than all the rest.
_IN_NUMPY: dict[str, Callable[..., Any]] = {
    **dict.fromkeys((MARK, "convert_element_type", "copy", "stop_gradient"), lambda a, **_: a),
    **dict.fromkeys(("add", "add_any"), lambda a, b, **_: a + b),
    "sub": lambda a, b, **_: a - b,
    "mul": lambda a, b, **_: a * b,
    "neg": lambda a, **_: -a,
    "concatenate": lambda *arrays, dimension: np.concatenate(arrays, dimension),
    "slice": lambda a, start_indices, limit_indices, strides: a[
        tuple(map(slice, start_indices, limit_indices, strides or [1] * a.ndim, strict=True))
    ],
    "reshape": lambda a, new_sizes, dimensions, **_: a.transpose(dimensions or range(a.ndim)).reshape(new_sizes),
    "broadcast_in_dim": lambda a, shape, broadcast_dimensions, **_: np.broadcast_to(
        np.expand_dims(a, [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]), shape
    ),
}


class Linear(NamedTuple):
    """An array that is a linear function of the start and the gradients, with its value on the ones given."""

    value: np.ndarray


class Fault(NamedTuple):
    """An array that is no such function, with what made it so."""

    causes: tuple[str, ...]


Cell = Any  # A `Linear`, a `Fault` or a plain array.

# Stands for the gradient at a point, or with a `fault` for anything else that is asked of the function.
_query = Primitive("gdbench_query")


def queried(point: jax.Array, fault: str = "") -> jax.Array:
    return _query.bind(point, fault=fault)


def _batched_query(operands: Any, axes: Any, fault: str) -> tuple[jax.Array, int]:
    points = jnp.moveaxis(operands[0], axes[0], 0)
    return jnp.stack([queried(point, fault) for point in points]), 0


_query.def_abstract_eval(lambda point, **_: point)
ad.defjvp(_query, lambda tangent, point, fault: tangent * queried(point, fault or "a Hessian product"))
batching.primitive_batchers[_query] = _batched_query


def _value(cell: Cell) -> Any:
    return cell.value if isinstance(cell, Linear) else cell


def _fault(cells: Sequence[Cell], *more: str) -> Fault:
    causes = [cause for cell in cells if isinstance(cell, Fault) for cause in cell.causes]
    return Fault(tuple(dict.fromkeys([*causes, *more])))


def _is_plain(cell: Cell) -> bool:
    return not isinstance(cell, Linear | Fault)


def _cause(equation: JaxprEqn, cells: Sequence[Cell]) -> str:
    """What keeps the equation from being linear in those of its operands that are not plain, or ""."""
    name = equation.primitive.name
    varying = [not _is_plain(cell) for cell in cells]
    if name in _ADDITIVE:
        has_offset = any(_is_plain(cell) and is_float(cell) and np.any(cell) for cell in cells)
        has_fault = any(isinstance(cell, Fault) for cell in cells)
        return "an added constant or noise" if has_offset and not has_fault else ""
    if name == "convert_element_type":
        is_linear = equation.params["new_dtype"] in (np.float32, np.float64)
    elif name in ("div", "scatter-mul"):
        is_linear = not any(varying[1:])
    elif name == "integer_pow":
        is_linear = equation.params["y"] == 1
    else:
        is_linear = name in _PRODUCTS and sum(varying) == 1
    return "" if is_linear else _WORDS.get(name, f"the operation `{name}`")


class LinearRun(Interpreter):
    """`gradient` answers each point that is asked about. Linear arrays stay in float64, as all do if `widened`."""

    def __init__(self, gradient: Callable[[Cell], Cell], widened: bool = False) -> None:
        self._gradient = gradient
        self._widened = widened

    def enters(self, equation: JaxprEqn) -> bool:
        return equation.primitive.name in CALLS | {"custom_jvp_call"}

    def prepared(self, jaxpr: Jaxpr) -> Jaxpr:
        return without_dead_code(jaxpr)

    def constant(self, value: Any) -> Any:
        return value if is_key(value) else np.asarray(value)

    def apply(self, equation: JaxprEqn, cells: list[Cell]) -> Outcome:
        name = equation.primitive.name
        if equation.primitive is _query:
            fault = equation.params["fault"]
            return [_fault(cells, fault) if fault else self._gradient(cells[0])], 0
        if name == "select_n" and _is_plain(cells[0]) and np.ptp(cells[0].astype(int)) == 0:
            return [cells[1 + int(cells[0].flat[0])]], 0
        flow = {"cond": self._branch, "while": self._loop, "scan": self._scanned}.get(name)
        if flow is not None:
            return flow(equation, cells), 0
        if is_callback(equation):
            return [_fault(cells, "a callback, which JAX cannot see into")] * len(equation.outvars), 0
        if all(map(_is_plain, cells)):
            return self._computed(equation, cells, self._widened), 0
        cause = _cause(equation, cells)
        if cause or any(isinstance(cell, Fault) for cell in cells):
            return [_fault(cells, *filter(None, [cause]))] * len(equation.outvars), 0
        return list(map(Linear, self._computed(equation, list(map(_value, cells)), widened=True))), 0

    def _computed(self, equation: JaxprEqn, operands: list[Any], widened: bool) -> list[Any]:
        if not equation.outvars:
            return []
        if widened:
            operands = [np.asarray(each, float) if is_float(each) else each for each in operands]
        name = equation.primitive.name
        kinds: list[Any] = [variable.aval for variable in equation.outvars]
        if name in _IN_NUMPY and not is_key(kinds[0]):
            results = [_IN_NUMPY[name](*operands, **equation.params)]
        elif name == "div" and is_float(kinds[0]):
            results = [operands[0] / operands[1]]
        else:
            results = bind(equation, operands)
        return [
            result if is_key(kind) else np.asarray(result, float if widened and is_float(kind) else kind.dtype)
            for result, kind in zip(results, kinds, strict=True)
        ]

    def _branch(self, equation: JaxprEqn, cells: list[Cell]) -> list[Cell]:
        index, *operands = cells
        if not _is_plain(index):
            return [_fault([index], _WORDS["cond"])] * len(equation.outvars)
        return self.run(equation.params["branches"][int(index)], operands)[0]

    def _loop(self, equation: JaxprEqn, cells: list[Cell]) -> list[Cell]:
        params = equation.params
        body_start = params["cond_nconsts"]
        carry_start = body_start + params["body_nconsts"]
        carry = cells[carry_start:]
        for _ in range(_MOST_TURNS):
            (going,), _ = self.run(params["cond_jaxpr"], [*cells[:body_start], *carry])
            if not _is_plain(going) or going.ndim:
                break
            if not going:
                return carry
            carry, _ = self.run(params["body_jaxpr"], [*cells[body_start:carry_start], *carry])
        return [Fault((_WORDS["while"],))] * len(carry)

    def _scanned(self, equation: JaxprEqn, cells: list[Cell]) -> list[Cell]:
        params = equation.params
        fixed, carried = scan_groups(equation)
        carry = cells[fixed : fixed + carried]
        order = slice(None, None, -1 if params["reverse"] else 1)
        rows = []
        for turn in range(params["length"])[order]:
            row = map(partial(_entry, turn), cells[fixed + carried :])
            results, _ = self.run(params["jaxpr"], [*cells[:fixed], *carry, *row])
            carry = results[:carried]
            rows.append(results[carried:])
        stacks = enumerate(equation.outvars[carried:])
        return [*carry, *(_stacked([row[place] for row in rows[order]], stack.aval) for place, stack in stacks)]


def _entry(index: int, cell: Cell) -> Cell:
    if isinstance(cell, Linear):
        return Linear(cell.value[index])
    return cell if isinstance(cell, Fault) else cell[index]


def _stacked(cells: list[Cell], kind: Any) -> Cell:
    if all(map(_is_plain, cells)):
        return jnp.stack(cells) if is_key(kind) else np.array(cells, kind.dtype).reshape(kind.shape)
    if any(isinstance(cell, Fault) or (_is_plain(cell) and np.any(cell)) for cell in cells):
        return _fault(cells, "a stack of such arrays with others")
    return Linear(np.stack(list(map(_value, cells))))
