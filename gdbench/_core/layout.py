"""How a pytree of parameters, or a model, maps to one flat vector."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gdbench._core.models import Models


@dataclass(frozen=True)
class Layout:
    """`tree` and `shapes` are those of the parameters alone. `models` has all else that any model in them holds."""

    tree: Any
    shapes: tuple[tuple[int, ...], ...]
    models: Models | None = field(default=None, compare=False)

    @staticmethod
    def of(x: Any) -> Layout:
        models = Models.among(x)
        leaves, tree = jax.tree.flatten(x if models is None else models.parameters)
        return Layout(tree, tuple(np.shape(leaf) for leaf in leaves), models)

    @property
    def dim(self) -> int:
        return sum(math.prod(shape) for shape in self.shapes)

    @property
    def bare(self) -> Layout:
        """The layout that methods see, whose pytree has only arrays."""
        return replace(self, models=None)

    def flatten(self, x: Any, xp: Any = jnp) -> Any:
        """The parameters of a pytree or a model as one vector."""
        if self.models is not None:
            x = Models(x).parameters
        return xp.concatenate([xp.ravel(leaf) for leaf in jax.tree.leaves(x)])

    def unflatten(self, vector: Any) -> Any:
        """The pytree or the model that has these parameters."""
        leaves = []
        start = 0
        for shape in self.shapes:
            end = start + math.prod(shape)
            leaves.append(vector[start:end].reshape(shape))
            start = end
        parameters = self.tree.unflatten(leaves)
        return parameters if self.models is None else self.models.with_parameters(parameters)
