"""Equinox and Flax NNX models as parameters. Their floating arrays are optimised, and the rest is carried along.

Neither library is imported here: a user who has made such a model has imported it already.
"""

import sys
from collections.abc import Callable
from typing import Any, Protocol

import jax
import numpy as np

from gdbench._core.sampling import is_array
from gdbench._tracing.precision import is_key
from gdbench.errors import InputError

_REMEDY = "Use a layer that keeps no statistics, such as LayerNorm or GroupNorm, or keep the state out of x0."


def _cannot_update(name: str, what: str) -> InputError:
    return InputError(f"x0{name} is {what}, which gdbench cannot update and must not train. {_REMEDY}")


class Model(Protocol):
    """`parameters` is a pytree of its floating arrays, and `carried` one of all else but its random state.

    `has_own_keys` says whether it draws random numbers itself.
    """

    parameters: Any
    carried: Any
    has_own_keys: bool

    def with_parameters(self, parameters: Any) -> Any: ...

    def in_mode(self, model: Any, key: jax.Array | None) -> Any:
        """A model from `with_parameters`, ready to train with this key, or to be evaluated if there is none."""

    def watch(self, model: Any) -> Callable[[], None]:
        """A function that raises an InputError if the loss has changed the model's state since this call."""


class _Equinox:
    has_own_keys = False

    def __init__(self, model: Any, place: str) -> None:
        self._equinox = equinox = sys.modules["equinox"]

        def is_state(node: Any) -> bool:
            return isinstance(node, equinox.nn.StateIndex)

        for path, leaf in jax.tree.leaves_with_path(model, is_leaf=is_state):
            if is_state(leaf):
                raise _cannot_update(place + jax.tree_util.keystr(path), "the state of a layer such as BatchNorm")
        self.parameters, self.carried = equinox.partition(model, equinox.is_inexact_array)

    def with_parameters(self, parameters: Any) -> Any:
        return self._equinox.combine(parameters, self.carried)

    def in_mode(self, model: Any, key: jax.Array | None) -> Any:
        return self._equinox.nn.inference_mode(model) if key is None else model

    def watch(self, _model: Any) -> Callable[[], None]:
        return lambda: None  # Its modules cannot change.


class _Nnx:
    def __init__(self, model: Any, place: str) -> None:
        self._nnx = nnx = sys.modules["flax.nnx"]
        self._place = place
        for path, _ in nnx.to_flat_state(nnx.state(model, nnx.BatchStat)):
            raise _cannot_update(self._name(path), "a batch statistic")
        self._graph, self.parameters, self._keys, self._rest = nnx.split(nnx.clone(model), nnx.Param, nnx.RngKey, ...)
        self.carried = nnx.filter_state(self._rest, nnx.Not(nnx.RngState))
        self.has_own_keys = bool(jax.tree.leaves(self._keys))

    def _name(self, path: tuple[Any, ...]) -> str:
        return self._place + "".join(f".{part}" for part in path)

    def with_parameters(self, parameters: Any) -> Any:
        return self._nnx.merge(self._graph, parameters, self._keys, self._rest, copy=True)

    def in_mode(self, model: Any, key: jax.Array | None) -> Any:
        if key is None:
            model.eval()
            return model
        tree: Any
        old_keys, tree = jax.tree.flatten(self._keys)
        new_keys = [jax.random.split(jax.random.fold_in(key, place), old.shape) for place, old in enumerate(old_keys)]
        self._nnx.update(model, tree.unflatten(new_keys))
        return model

    def watch(self, model: Any) -> Callable[[], None]:
        def state() -> dict[Any, list[Any]]:
            variables = self._nnx.state(model, self._nnx.Not((self._nnx.RngState, self._nnx.Intermediate)))
            return {path: jax.tree.leaves(value) for path, value in self._nnx.to_flat_state(variables)}

        before = state()

        def check() -> None:
            after = state()
            for path, leaves in before.items():
                if list(map(id, leaves)) != list(map(id, after.get(path, leaves))):
                    raise _cannot_update(self._name(path), "state that the loss changes")

        return check


def _kind_of(node: Any) -> Callable[[Any, str], Model] | None:
    for library, kind in (("equinox", _Equinox), ("flax.nnx", _Nnx)):
        if library in sys.modules and isinstance(node, sys.modules[library].Module):
            return kind
    return None


class Models:
    """A pytree with models in it, or a single model. Its other leaves are parameters as they are."""

    def __init__(self, x: Any) -> None:
        self._tree: Any
        nodes, self._tree = jax.tree.flatten_with_path(x, is_leaf=lambda node: _kind_of(node) is not None)
        self._models: list[Model | None] = []
        parameters = []
        for path, node in nodes:
            kind = _kind_of(node)
            model = None if kind is None else kind(node, jax.tree_util.keystr(path))
            self._models.append(model)
            parameters.append(node if model is None else model.parameters)
        self.parameters = self._tree.unflatten(parameters)
        self.has_own_keys = any(model.has_own_keys for model in self._models if model is not None)

    @staticmethod
    def among(x: Any) -> Models | None:
        if isinstance(x, dict) and "batch_stats" in x:
            raise _cannot_update("['batch_stats']", "Flax's batch statistics")
        nodes = jax.tree.leaves(x, is_leaf=lambda node: _kind_of(node) is not None)
        return Models(x) if any(map(_kind_of, nodes)) else None

    def with_parameters(self, parameters: Any) -> Any:
        nodes = self._tree.flatten_up_to(parameters)
        for place, model in enumerate(self._models):
            if model is not None:
                nodes[place] = model.with_parameters(nodes[place])
        return self._tree.unflatten(nodes)

    def carried_arrays(self) -> dict[str, np.ndarray]:
        """By name, the arrays that are no parameters."""
        carried = self._tree.unflatten([None if model is None else model.carried for model in self._models])
        leaves = jax.tree.leaves_with_path(carried)
        arrays = [(path, leaf) for path, leaf in leaves if is_array(leaf) and not is_key(leaf)]
        return {jax.tree_util.keystr(path): np.asarray(leaf) for path, leaf in arrays}

    def apply(self, function: Callable[[Any], Any], parameters: Any, sets_mode: bool, key: jax.Array | None) -> Any:
        """`function` of the models. With `sets_mode`, they train with the key, or are evaluated if there is none."""
        nodes = self._tree.flatten_up_to(self.with_parameters(parameters))
        checks = []
        for place, model in enumerate(self._models):
            if model is None:
                continue
            if sets_mode:
                nodes[place] = model.in_mode(nodes[place], None if key is None else jax.random.fold_in(key, place))
            checks.append(model.watch(nodes[place]))
        result = function(self._tree.unflatten(nodes))
        for check in checks:
            check()
        return result
