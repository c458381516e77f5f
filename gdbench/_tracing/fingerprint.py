"""Hashes of arrays and programs that are the same in every process, and change if a single bit of them does."""

import enum
import functools
import hashlib
import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, Literal, Primitive, Var

from gdbench._tracing.precision import is_key

# Parameters that cannot change a result. Most only matter under differentiation, which is over once a method has been
# traced. The function in `reduce` is also among its parameters as a program, which is hashed.
_UNUSED = {
    "custom_jvp_call": {"jvp_jaxpr_fun"},
    "custom_vjp_call": {"fwd_jaxpr_thunk", "bwd", "out_trees"},
    "linear_call": {"transpose_thunk"},
    "remat2": {"policy"},
    "reduce": {"computation"},
}
# Types whose `repr` gives their whole content.
_SCALARS = (bool, int, float, complex, str, bytes, type(None))
_DESCRIPTIONS = (
    np.dtype,
    jax.core.ShapedArray,
    jax.Device,
    jax.sharding.Sharding,
    jax.sharding.Mesh,
    jax.sharding.AbstractMesh,
)
_cached_repr = functools.lru_cache(1024)(repr)
# Attributes that are not content. A cached hash differs between processes.
_NOT_CONTENT = {"__dict__", "__weakref__", "_hash"}


class _Opaque(Exception):
    """A program holds something whose content cannot be read, such as a Python function."""


def fingerprint(*parts: Any) -> str:
    """A hash of arrays by their type, shape and bytes, and of anything else by its text."""
    digest = hashlib.sha256()
    for part in jax.tree.leaves(parts, is_leaf=lambda node: node is None):
        if hasattr(part, "shape"):
            if is_key(part):
                part = jax.random.key_data(part)
            array = np.asarray(part)
            flat = np.ascontiguousarray(array).reshape(-1)
            digest.update(f"{array.dtype}{array.shape}".encode())
            digest.update(flat.view(np.uint8).data)
        else:
            digest.update(f"{part!r};".encode())
    return digest.hexdigest()[:32]


def program_fingerprint(programs: Sequence[Jaxpr], arrays: Any) -> str:
    """A hash of traced programs and the arrays that they read. "" if any part of what they do cannot be seen.

    The programs' own constants count only if they are among the arrays.
    """
    try:
        pieces = [piece for program in programs for piece in _equation_pieces(program)]
    except _Opaque:
        return ""
    return fingerprint(pieces, arrays)


def _pieces(value: Any) -> Iterator[Any]:
    """The whole content of a program or of a parameter, as text and arrays.

    Printing the program would not do, since that leaves out its arrays.
    """
    kind = type(value)
    if kind in _SCALARS or isinstance(value, _DESCRIPTIONS):
        yield repr(value)
    elif isinstance(value, enum.Enum) and _package(kind) in ("jax", "jaxlib"):
        yield f"{kind.__name__}.{value.name}"
    elif isinstance(value, np.ndarray | np.generic | jax.Array) and value.dtype != object:
        yield value
    elif isinstance(value, Jaxpr):
        yield from _pieces(list(value.consts))
        yield from _equation_pieces(value)
    elif isinstance(value, tuple | list):
        yield f"{kind.__name__} of {len(value)}"
        for item in value:
            yield from _pieces(item)
    elif isinstance(value, Mapping):
        yield kind.__name__
        yield from _pieces(list(value.items()))
    elif isinstance(value, set | frozenset):
        hashes = [fingerprint(list(_pieces(item))) for item in value]
        yield str(sorted(hashes))
    elif isinstance(value, jax.tree_util.PyTreeDef):
        yield from _tree_pieces(value)
    elif _is_jax_global(value):  # The version of JAX stands for its code.
        yield f"{value.__module__}.{value.__qualname__}"
    elif _is_jax_record(kind):
        yield kind.__qualname__
        yield from _pieces(_attributes(value))
    else:
        raise _Opaque


def _equation_pieces(jaxpr: Jaxpr) -> Iterator[Any]:
    """A program's equations, with its variables numbered in order of appearance."""
    known_primitives = _known_primitives(len(sys.modules))
    numbers: dict[Var, int] = {}

    def name(atom: Var | Literal) -> bytes | int:
        if isinstance(atom, Literal):
            return np.asarray(atom.val).tobytes()
        return numbers.setdefault(atom, len(numbers))

    def named(atoms: Sequence[Var | Literal]) -> str:
        return str([(_cached_repr(atom.aval), name(atom)) for atom in atoms])

    yield named([*jaxpr.constvars, *jaxpr.invars])
    for equation in jaxpr.eqns:
        primitive = equation.primitive
        if primitive not in known_primitives:
            raise _Opaque
        yield f"{primitive.name}{named(equation.invars)}{named(equation.outvars)}"
        unused = _UNUSED.get(primitive.name, set())
        for key in sorted(equation.params.keys() - unused):
            yield key
            yield from _pieces(equation.params[key])
    yield named(jaxpr.outvars)


def _tree_pieces(tree: jax.tree_util.PyTreeDef) -> Iterator[Any]:
    """A pytree's structure. Its nodes can carry any data, which its `repr` would cut short."""
    kind, data = tree.node_data() or (None, None)
    yield getattr(kind, "__qualname__", "leaf")
    yield from _pieces(data)
    yield from _pieces(tree.children())


def _attributes(record: Any) -> dict[str, Any]:
    """An object's attributes, from its dictionary and from the slots of its classes."""
    names = set(getattr(record, "__dict__", ()))
    for kind in type(record).__mro__:
        names.update(vars(kind).get("__slots__", ()))
    return {name: getattr(record, name, None) for name in sorted(names - _NOT_CONTENT)}


def _package(definition: Any) -> str:
    return str(definition.__module__).partition(".")[0]


def _is_jax_record(kind: type) -> bool:
    """Whether the class is JAX's and all in Python, so that an instance holds nothing but its attributes."""
    bases = kind.__mro__[:-1]  # All but `object`.
    return _is_jax_global(kind) and all(_package(base) in ("jax", "abc", "typing") for base in bases)


def _is_jax_global(value: Any) -> bool:
    """Whether it is a function or class at the top level of JAX, and so closes over nothing."""
    is_definition = inspect.isfunction(value) or inspect.isclass(value)
    if not is_definition or _package(value) != "jax":
        return False
    module = sys.modules.get(value.__module__)
    return getattr(module, value.__qualname__, None) is value


@functools.lru_cache(1)
def _known_primitives(_modules_loaded: int) -> frozenset[Primitive]:
    """The primitives that JAX and gdbench define. The name of any other says nothing of what it computes.

    An import may add some, so the number of loaded modules is the key of the cache.
    """
    known = set()
    # The dictionaries are copied because another thread may be importing.
    for name, module in sys.modules.copy().items():
        if not name.startswith(("jax.", "gdbench.")):
            continue
        for member in getattr(module, "__dict__", {}).copy().values():
            if isinstance(member, Primitive):
                known.add(member)
    return frozenset(known)
