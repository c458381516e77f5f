"""A GPU rounds the inputs of a float32 product to 10 bits, unless it is asked for more."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from gdbench._tracing.precision import equations
from gdbench._tracing.primitives import PRODUCTS
from gdbench._tracing.traced import trace


def coarse_square(x):
    return jnp.dot(x, x, precision="default")


def with_a_coarse_default(x):
    with jax.default_matmul_precision("tensorfloat32"):
        return x @ x


COARSE = {
    "argument": coarse_square,
    "setting": with_a_coarse_default,
    "algorithm": lambda x: jnp.dot(x, x, precision=lax.DotAlgorithmPreset.BF16_BF16_F32),
    "convolution": lambda x: jnp.convolve(x[0], x[1], precision="high"),
    "scan": lambda x: lax.scan(lambda x, _: (jax.jit(coarse_square)(x), None), x, length=2)[0],
}


@pytest.mark.parametrize("name", COARSE)
def test_a_product_that_asks_for_less_precision_gets_all_of_it(name):
    value_and_grad = jax.value_and_grad(lambda x: jnp.sum(COARSE[name](x) ** 2))
    traced = trace(value_and_grad, "float32", np.eye(4, dtype=np.float32))
    products = [equation for equation in equations(traced.jaxpr) if equation.primitive.name in PRODUCTS]
    assert {product.params["precision"] for product in products} == {(lax.Precision.HIGHEST,) * 2}
