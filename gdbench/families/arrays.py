"""Names for the kinds of array that the families pass around."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float

# An array of NumPy or of JAX. Losses take either, since the reference solves run without compiling.
AnyArray = Any
# `numpy` or `jax.numpy`.
ArrayModule = Any
# A NumPy array or a SciPy sparse matrix.
Matrix = Any
# A float, or the JAX scalar that stands for it while a loss is traced.
Scalar = Float[AnyArray, ""]
Point = Float[AnyArray, " dim"]
# The product of some matrix with an array.
Product = Callable[[np.ndarray], np.ndarray]
