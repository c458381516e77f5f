"""JAX's primitives, sorted by how they round. One that is not listed here is taken to be a stable algorithm."""

from jax.extend.core import Jaxpr, JaxprEqn

from gdbench._tracing.flow import exit_sources
from gdbench._tracing.precision import equations


def _names(words: str) -> frozenset[str]:
    return frozenset(words.split())


# Each result is a copy of an operand's entry, which no float helps to choose.
MOVES = _names(
    """broadcast_in_dim concatenate copy copy_p device_put dynamic_slice dynamic_update_slice gather name pad
    optimization_barrier reshape rev scatter sharding_constraint slice split squeeze stack stop_gradient tile
    transpose unstack select_n"""
)
# Each result is a copy of an operand's entry, but for its sign.
EXACT = MOVES | _names(
    """neg abs max min clamp real imag conj complex sort top_k reduce_max reduce_min cummax cummin reduce_window_max
    reduce_window_min scatter-max scatter-min"""
)
# The result is a step function of the operands, or has none, so every copy takes that of the unperturbed run.
DECISIONS = _names("sign floor ceil round iota empty empty2")
CASTS = _names("convert_element_type bitcast_convert_type")
SUMS = _names("reduce_sum cumsum reduce_window_sum scatter-add scatter_add scatter-sub")
PRODUCTS = _names("dot_general conv_general_dilated")
# These use rotations and drop what is small beside the whole matrix, so no small entry keeps its own accuracy.
NORMWISE = _names("svd eigh eig schur qr geqrf geqp3 householder_product ormqr hessenberg tridiagonal")
# How many times less accurate than a correctly rounded operation each elementwise function is taken to be. Empirical:
# `test_the_noise_covers_the_true_error` and `test_no_way_to_write_a_loss_raises_a_false_alarm` use the common ones.
ELEMENTWISE = (
    dict.fromkeys(_names("add add_any sub mul div sqrt square one_minus_square nextafter integer_pow"), 1)
    | dict.fromkeys(_names("exp exp2 log log2 log1p expm1 sin cos rsqrt cbrt logistic"), 1)
    | dict.fromkeys(_names("tanh tan sinh cosh asin acos atan atan2 asinh acosh atanh erf pow"), 2)
    | dict.fromkeys(_names("erfc erf_inv lgamma digamma polygamma bessel_i0e bessel_i1e"), 16)
)
# Near a zero of these, the error is absolute and not relative.
ABSOLUTE_ERROR = _names("lgamma digamma one_minus_square")
# The relative error of these grows with the exponent.
EXPONENTIAL = _names("exp exp2 sinh cosh pow erfc")
# A perturbation can push the operand of these out of their domain.
BOUNDED_DOMAIN = _names("sqrt rsqrt log log2 log1p pow asin acos acosh atanh erf_inv")


def is_solver(equation: JaxprEqn) -> bool:
    """Whether it is a loop that ends on a test of floats, and so is only as accurate as its tolerance."""
    return equation.primitive.name == "while" and bool(exit_sources(equation).floats)


def is_callback(equation: JaxprEqn) -> bool:
    """Whether it takes numbers from code that JAX cannot see."""
    name = equation.primitive.name
    calls_out = "callback" in name or name == "ffi_call"
    return calls_out and bool(equation.outvars)


def has_black_box(jaxpr: Jaxpr) -> bool:
    """Whether the program has a callback anywhere."""
    return any(is_callback(equation) for equation in equations(jaxpr))
