"""Many ways to write a smooth loss in JAX, each with constants that are true by mathematics.

`LOSSES` maps a name to a function that builds the problem. Most losses take one of two forms:

- `least_squares`: a linear map written in JAX, whose matrix is also known in NumPy.
- `stretched`: a function of z = S(x − x*) with a known range of curvature, where SᵀS has eigenvalues in [FLAT, 1].

Every constant array is NumPy's, so a loss computes in float64 where x64 is on and in float32 where it is off.
Build a problem afresh for each of the two: JAX remembers the dtype that it gave a closed-over array.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft
import scipy.linalg
import scipy.special
from jax import lax
from jax.experimental import sparse
from jax.experimental.ode import odeint

import gdbench as gb

LOSSES: dict[str, Callable[[], gb.Problem]] = {}

# JAX differentiates a while_loop in forward mode only.
FORWARD_ONLY = {"counted_while_loop", "newton_while_loop"}
# These stop at a tolerance, or compute in float32 inside: their accuracy in float64.
ACCURACY = {
    "cg_constant": 1e-8,
    "cg_varying": 1e-8,
    "odeint_rotation": 1e-6,
    "odeint_decay": 1e-6,
    "callback_float32": 1e-5,
}

DIM = 8
FLAT = 0.05  # The least curvature of a standard bowl, whose greatest is 1.
TANH_BEND = 4 / 27**0.5  # The greatest size of tanh's second derivative.
MARGIN = 1e-12  # Covers the rounding of NumPy's eigenvalues and orthogonal matrices.


def register(name, write, **options):
    """`write(rng, **options)` gives the arguments of the problem. The name seeds the generator."""

    def build():
        rng = np.random.default_rng(list(name.encode()))
        return gb.Problem(name=name, **write(rng, **options))

    LOSSES[name] = build


def written(write):
    register(write.__name__, write)
    return write


def orthogonal(rng, rows, columns=None):
    """A matrix with orthonormal columns."""
    return np.linalg.qr(rng.standard_normal((rows, columns or rows)))[0]


def unit(rng, dim):
    direction = rng.standard_normal(dim)
    return direction / np.linalg.norm(direction)


def curvatures(dim=DIM):
    return np.geomspace(1, FLAT, dim)


def stretch(rng, dim=DIM):
    """A matrix S such that SᵀS has the eigenvalues `curvatures(dim)`."""
    return np.sqrt(curvatures(dim))[:, None] * orthogonal(rng, dim)


def positive_definite(rng):
    """A symmetric matrix with the eigenvalues `curvatures()`."""
    root = stretch(rng)
    return root.T @ root


def matrix_of(linear, dim):
    """The matrix of a linear function written in NumPy."""
    return np.column_stack([np.ravel(linear(axis)) for axis in np.eye(dim)])


def half_square(y):
    return jnp.sum(y * y) / 2


def half_square_modulus(y):
    return jnp.sum(jnp.real(y * jnp.conj(y))) / 2


def pseudo_huber(z):
    """Its slope is in (−1, 1) and its curvature in (0, 1]."""
    return jnp.sqrt(1 + z * z) - 1


def solver_tolerance(z):
    return 1e-10 if z.dtype == np.float64 else 1e-5


def arguments(rng, loss, centre, low, high, **more):
    """The arguments for a loss that is 0 at its minimiser `centre`, with its Hessian between `low` and `high`."""
    known = {"beta": max(high, -low) * (1 + MARGIN), "f_star": 0.0, "x_star": centre}
    if low > 0:
        known["mu"] = low * (1 - MARGIN)
    return {"loss": loss, "x0": centre + unit(rng, len(centre)), **known, **more}


def least_squares(rng, predict, matrix, shift=0.0, **more):
    """½‖predict(x) − target‖², where predict(x) = Mx + shift. The Hessian is MᵀM, and x* fits the target."""
    centre = rng.standard_normal(matrix.shape[1])
    target = matrix @ centre + shift
    spectrum = np.linalg.svd(matrix, compute_uv=False) ** 2

    def loss(x, *data):
        return half_square(jnp.ravel(predict(x, *data)) - target)

    return arguments(rng, loss, centre, spectrum[-1], spectrum[0], quadratic=True, **more)


def centred(rng, shape, low, high, dim=DIM, **more):
    """shape(x − x*), for a shape that is least, and 0, at the origin, with its Hessian between `low` and `high`."""
    centre = rng.standard_normal(dim)

    def loss(x, *data):
        return shape(x - centre, *data)

    return arguments(rng, loss, centre, low, high, **more)


def stretched(rng, shape, low, high, dim=DIM, **more):
    """shape(S(x − x*)). The Hessian SᵀHS lies between FLAT·low and high, for a positive `low`."""
    matrix = stretch(rng, dim)
    return centred(rng, lambda r: shape(matrix @ r), FLAT * low, high, dim, **more)


def as_pytree(flat, **shapes):
    """The same problem, with its vector cut into named arrays."""
    ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes.values()])

    def cut(vector):
        pieces = np.split(vector, ends[:-1])
        return {name: piece.reshape(shapes[name]) for name, piece in zip(shapes, pieces, strict=True)}

    def loss(tree, *data):
        vector = jnp.concatenate([jnp.ravel(tree[name]) for name in shapes])
        return flat["loss"](vector, *data)

    return flat | {"loss": loss, "x0": cut(flat["x0"]), "x_star": cut(flat["x_star"])}


# Networks.


def dense_layers(rng, depth, width, dim):
    """Weights with orthonormal columns, and biases."""
    inputs = [dim] + [width] * (depth - 1)
    return [(orthogonal(rng, width, size), 0.1 * rng.standard_normal(width)) for size in inputs]


def orthogonal_network(rng, depth, width):
    """The network is affine, and its layers keep lengths, so the Hessian is that of the first stretch."""
    dim = min(width, 40)
    first = stretch(rng, dim)
    layers = dense_layers(rng, depth, width, dim)

    def predict(x, layers):
        hidden = first @ x
        for weights, bias in layers:
            hidden = weights @ hidden + bias
        return hidden

    shift = predict(np.zeros(dim), layers)
    matrix = matrix_of(lambda x: predict(x, layers) - shift, dim)
    return least_squares(rng, predict, matrix, shift, data=layers)


def coupling_network(rng, depth, width):
    """The second half of the layers undoes the first, so the network is the identity."""
    half = DIM // 2
    layers = [(orthogonal(rng, width, half), orthogonal(rng, width, half).T) for _ in range(depth // 2)]

    def predict(x):
        left, right = jnp.split(x, 2)
        for up, down in layers:
            left, right = right, left + down @ jnp.tanh(up @ right)
        for up, down in reversed(layers):
            left, right = right - down @ jnp.tanh(up @ left), left
        return matrix @ jnp.concatenate([left, right])

    matrix = stretch(rng)
    return as_pytree(least_squares(rng, predict, matrix), left=(half,), right=(half,))


def bowl_and_fit(rng, score, bend, weight=None):
    """A bowl plus weight·pseudo_huber(score(x) − score(x*)). Both terms are least, and 0, at x*.

    With ‖∇score‖ ≤ 1 and ‖∇²score‖ ≤ bend, the second term's Hessian lies in weight·[−bend, 1 + bend].
    The default weight uses up half of the bowl's least curvature.
    """
    weight = weight or FLAT / (2 * bend)
    centre = rng.standard_normal(DIM)
    target = score(centre, np)
    bowl = stretch(rng)

    def loss(x):
        misfit = score(x, jnp) - target
        return half_square(bowl @ (x - centre)) + weight * pseudo_huber(misfit)

    return arguments(rng, loss, centre, FLAT - weight * bend, 1 + weight * (1 + bend))


def tanh_network(rng, depth, width, weight=None):
    """Every layer is 1-Lipschitz, so by the chain rule each adds at most TANH_BEND to the score's Hessian."""
    layers = dense_layers(rng, depth, width, DIM)
    readout = unit(rng, width)

    def score(hidden, xp):
        for weights, bias in layers:
            hidden = xp.tanh(weights @ hidden + bias)
        return readout @ hidden

    return bowl_and_fit(rng, score, depth * TANH_BEND, weight)


for depth, width in [(2, 8), (3, 16), (4, 32), (8, 64), (12, 64)]:
    register(f"orthogonal_network_{depth}", orthogonal_network, depth=depth, width=width)
for depth, width in [(2, 8), (6, 32), (10, 64)]:
    register(f"coupling_network_{depth}", coupling_network, depth=depth, width=width)
for depth, width in [(2, 16), (3, 64), (4, 16), (6, 32), (8, 32), (10, 16), (12, 64)]:
    register(f"tanh_network_{depth}", tanh_network, depth=depth, width=width)
register("tanh_network_heavy", tanh_network, depth=4, width=32, weight=1.0)


# Loops and branches.


def linear_scan(rng, steps, decay):
    """h ← decay·Qh + b is affine in its first state, with the matrix (decay·Q)^steps."""
    first = stretch(rng)
    transition = decay * orthogonal(rng, DIM)
    inputs = 0.1 * rng.standard_normal((steps, DIM))

    def advance(state, row):
        return transition @ state + row, None

    def predict(x):
        return lax.scan(advance, first @ x, inputs)[0]

    shift = np.zeros(DIM)
    for row in inputs:
        shift = transition @ shift + row
    matrix = np.linalg.matrix_power(transition, steps) @ first
    return least_squares(rng, predict, matrix, shift)


for steps, decay in [(40, 0.99), (150, 1.0), (1000, 1.0)]:
    register(f"linear_scan_{steps}", linear_scan, steps=steps, decay=decay)


@written
def tanh_scan_40(rng):
    """In h ← tanh((Qh + x)/2), ‖∂h/∂x‖ ≤ 1, and the step k from the end adds at most TANH_BEND/2^k to the Hessian."""
    transition = orthogonal(rng, DIM)
    readout = unit(rng, DIM)

    def score(x, xp):
        def advance(state, _):
            return xp.tanh((transition @ state + x) / 2), None

        state = xp.zeros_like(x)
        if xp is jnp:
            return readout @ lax.scan(advance, state, length=40)[0]
        for _ in range(40):
            state = advance(state, None)[0]
        return readout @ state

    return bowl_and_fit(rng, score, 2 * TANH_BEND)


@written
def running_sum(rng):
    """½‖US·r‖² added up one row at a time, where U has 2,000 rows and orthonormal columns."""
    rows = orthogonal(rng, 2000, DIM) @ stretch(rng)

    def shape(r, rows):
        def add(total, row):
            return total + (row @ r) ** 2 / 2, None

        return lax.scan(add, jnp.zeros((), r.dtype), rows)[0]

    return centred(rng, shape, FLAT, 1, quadratic=True, data=rows)


@written
def fori_loop(rng):
    """Twenty steps of the heat equation on a ring are the 20th power of one step's matrix."""

    def diffuse(u, xp):
        return u + 0.02 * (xp.roll(u, 1) - 2 * u + xp.roll(u, -1))

    def predict(x):
        return lax.fori_loop(0, 20, lambda _, u: diffuse(u, jnp), x)

    step = matrix_of(partial(diffuse, xp=np), 16)
    return least_squares(rng, predict, np.linalg.matrix_power(step, 20))


@written
def counted_while_loop(rng):
    """Twenty-five rotations keep the length of z."""
    rotation = orthogonal(rng, DIM)

    def rotate(carry):
        count, z = carry
        return count + 1, rotation @ z

    def shape(z):
        return half_square(lax.while_loop(lambda carry: carry[0] < 25, rotate, (0, z))[1])

    return stretched(rng, shape, 1, 1, quadratic=True)


@written
def newton_while_loop(rng):
    """The Moreau envelope of φ = y²/2 + pseudo_huber(y) has the curvature φ″/(1 + φ″), in [1/2, 2/3]."""

    def envelope(z):
        def unfinished(carry):
            count, _, step = carry
            return (count < 50) & (jnp.abs(step) > solver_tolerance(z) * jnp.abs(z))

        def newton(carry):
            count, y, _ = carry
            root = jnp.sqrt(1 + y * y)
            step = (2 * y + y / root - z) / (2 + root**-3)
            return count + 1, y - step, step

        y = lax.while_loop(unfinished, newton, (0, z, jnp.full_like(z, np.inf)))[1]
        return y * y / 2 + pseudo_huber(y) + (y - z) ** 2 / 2

    return stretched(rng, lambda z: jnp.sum(jax.vmap(envelope)(z)), 1 / 2, 2 / 3)


@written
def cond(rng):
    """Huber's function of ‖z‖ is convex, with a 1-Lipschitz gradient."""
    radius = 0.2

    def outside(square):
        return radius * jnp.sqrt(square) - radius**2 / 2

    def shape(z):
        square = z @ z
        return square / 2 + lax.cond(square < radius**2, lambda square: square / 2, outside, square)

    return stretched(rng, shape, 1, 2)


@written
def switch(rng):
    """Three pieces of curvature 0, 1 and 0 meet with equal values and slopes at ±0.1."""
    pieces = [lambda t: -0.1 * t - 0.005, lambda t: t * t / 2, lambda t: 0.1 * t - 0.005]

    def huber(t):
        piece = (t > -0.1).astype(np.int32) + (t > 0.1).astype(np.int32)
        return lax.switch(piece, pieces, t)

    return stretched(rng, lambda z: half_square(z) + jnp.sum(lax.map(huber, z)), 1, 2)


@written
def associative_scan(rng):
    """hᵢ = 0.7·hᵢ₋₁ + xᵢ is a lower triangular Toeplitz matrix of the powers of 0.7."""
    dim = 16

    def compose(earlier, later):
        return earlier[0] * later[0], later[0] * earlier[1] + later[1]

    def predict(x):
        return lax.associative_scan(compose, (jnp.full_like(x, 0.7), x))[1]

    matrix = np.tril(scipy.linalg.toeplitz(0.7 ** np.arange(dim)))
    return least_squares(rng, predict, matrix)


@written
def cumsum(rng):
    """A cumulative sum is the lower triangular matrix of ones."""
    return least_squares(rng, jnp.cumsum, np.tri(6))


# Factorisations of constant matrices. A has its eigenvalues in [FLAT, 1].


@written
def cholesky_constant(rng):
    """‖Lᵀr‖² = rᵀAr."""

    def shape(r, A):
        return half_square(jnp.linalg.cholesky(A).T @ r)

    return centred(rng, shape, FLAT, 1, quadratic=True, data=positive_definite(rng))


@written
def qr_constant(rng):
    """‖Rr‖ = ‖QRr‖, and QR has the singular values of a stretch."""
    tall = orthogonal(rng, 20, DIM) @ stretch(rng)
    return centred(rng, lambda r: half_square(jnp.linalg.qr(tall)[1] @ r), FLAT, 1, quadratic=True)


@written
def svd_constant(rng):
    """The product of the three factors is the matrix."""
    matrix = orthogonal(rng, 20, DIM) @ stretch(rng)

    def predict(x):
        left, values, right = jnp.linalg.svd(matrix, full_matrices=False)
        return left @ (values * (right @ x))

    return least_squares(rng, predict, matrix)


@written
def eigh_constant(rng):
    """Σλᵢ(vᵢᵀr)² = rᵀAr."""

    def shape(r, A):
        values, vectors = jnp.linalg.eigh(A)
        return values @ (r @ vectors) ** 2 / 2

    return centred(rng, shape, FLAT, 1, quadratic=True, data=positive_definite(rng))


@written
def solve_constant(rng):
    """The Hessian is A⁻¹."""
    A = positive_definite(rng)
    return centred(rng, lambda r: r @ jnp.linalg.solve(A, r) / 2, 1, 1 / FLAT, quadratic=True)


@written
def inv_constant(rng):
    """The map is the inverse of a stretch."""
    matrix = stretch(rng)
    return least_squares(rng, lambda x: jnp.linalg.inv(matrix) @ x, np.linalg.inv(matrix))


@written
def slogdet_constant(rng):
    """The determinant of 2Q has the size 2^DIM, so the factor is 1."""
    matrix = 2 * orthogonal(rng, DIM)

    def shape(z):
        factor = jnp.linalg.slogdet(matrix)[1] / (DIM * np.log(2))
        return factor * half_square(z)

    return stretched(rng, shape, 1, 1, quadratic=True)


@written
def triangular_solve_constant(rng):
    """The map is L⁻¹."""
    lower = np.linalg.cholesky(positive_definite(rng))

    def predict(x):
        return lax.linalg.triangular_solve(lower, x[:, None], left_side=True, lower=True)

    return least_squares(rng, predict, np.linalg.inv(lower))


@written
def expm_constant(rng):
    """The map is exp(−1.5·A)."""
    generator = -1.5 * positive_definite(rng)
    return least_squares(rng, lambda x: jax.scipy.linalg.expm(generator) @ x, scipy.linalg.expm(generator))


@written
def cg_constant(rng):
    """The Hessian is A⁻¹. The bounds are 1% wider, far more than the solver's error."""
    A = positive_definite(rng)

    def shape(r):
        solution = jax.scipy.sparse.linalg.cg(lambda v: A @ v, r, tol=solver_tolerance(r))[0]
        return r @ solution / 2

    return centred(rng, shape, 0.99, 1.01 / FLAT)


# Factorisations of matrices that depend on x. With s = ‖z‖², the Hessian of log(1 + s)/2 lies in [−1/8, 1],
# and that of s/(1 + s)/2 in [−1/4, 1]: the ends are those of the second derivative along a ray.


def bumped_identity(z):
    return jnp.eye(len(z), dtype=z.dtype) + jnp.outer(z, z)


@written
def cholesky_varying(rng):
    """The logarithms of the factor's diagonal add up to log det(I + zzᵀ)/2 = log(1 + s)/2."""

    def shape(z):
        lower = jnp.linalg.cholesky(bumped_identity(z))
        return half_square(z) + jnp.sum(jnp.log(jnp.diag(lower)))

    return stretched(rng, shape, 7 / 8, 2)


@written
def slogdet_varying(rng):
    """det(I + zzᵀ) = 1 + s."""
    return stretched(rng, lambda z: half_square(z) + jnp.linalg.slogdet(bumped_identity(z))[1] / 2, 7 / 8, 2)


@written
def solve_varying(rng):
    """zᵀ(I + zzᵀ)⁻¹z = s/(1 + s)."""
    return stretched(rng, lambda z: half_square(z) + z @ jnp.linalg.solve(bumped_identity(z), z) / 2, 3 / 4, 2)


@written
def inv_varying(rng):
    """The trace of (I + zzᵀ)⁻¹ is DIM − s/(1 + s)."""

    def shape(z):
        inverse = jnp.linalg.inv(bumped_identity(z))
        return half_square(z) + (DIM - jnp.trace(inverse)) / 2

    return stretched(rng, shape, 3 / 4, 2)


@written
def cg_varying(rng):
    """zᵀ(D + zzᵀ)⁻¹z = t/(1 + t) with t = zᵀD⁻¹z, and D ≥ I only shrinks that Hessian. The bounds are 1% wider."""
    diagonal = np.linspace(1, 3, DIM)

    def shape(z):
        def product(v):
            return diagonal * v + z * (z @ v)

        solution = jax.scipy.sparse.linalg.cg(product, z, tol=solver_tolerance(z))[0]
        return half_square(z) + z @ solution / 2

    return stretched(rng, shape, 0.99 * 3 / 4, 1.01 * 2)


@written
def qr_varying(rng):
    """R has the Frobenius norm of Z stacked on I, which always has full rank."""

    def shape(z):
        stacked = jnp.vstack([z.reshape(4, 3), np.eye(3)])
        return half_square(jnp.linalg.qr(stacked)[1]) - 3 / 2

    return stretched(rng, shape, 1, 1, dim=12, quadratic=True)


@written
def svd_varying(rng):
    """The nuclear norm is convex, and its Hessian is at most 1/σ_min. Stacking on D ≥ I keeps σ_min ≥ 1."""
    floor = np.diag([1.0, 2.0, 3.0])

    def shape(z):
        stacked = jnp.vstack([z.reshape(4, 3), floor])
        values = jnp.linalg.svd(stacked, compute_uv=False)
        return half_square(z) + jnp.sum(values) - np.trace(floor)

    return stretched(rng, shape, 1, 2, dim=12)


@written
def eigh_varying(rng):
    """log tr exp is convex with a Hessian of at most 1/2, like logsumexp. Its tangent at z = 0 is taken away."""
    levels = np.arange(4.0)
    slope = scipy.special.softmax(levels)
    height = scipy.special.logsumexp(levels)

    def shape(z):
        square = z.reshape(4, 4)
        values = jnp.linalg.eigh(np.diag(levels) + (square + square.T) / 2)[0]
        return half_square(z) + jax.nn.logsumexp(values) - height - slope @ jnp.diag(square)

    return stretched(rng, shape, 1, 3 / 2, dim=16)


@written
def triangular_solve_varying(rng):
    """L⁻¹(Lz) = z, for any L with a diagonal of ones."""
    pattern = np.tril(0.3 * rng.standard_normal((DIM, DIM)), -1)

    def shape(z):
        lower = np.eye(DIM) + pattern * jnp.tanh(z)
        return half_square(jax.scipy.linalg.solve_triangular(lower, lower @ z, lower=True))

    return stretched(rng, shape, 1, 1, quadratic=True)


@written
def expm_varying(rng):
    """The exponential of a skew matrix is a rotation, which keeps the length of z."""
    pattern = rng.standard_normal((4, 4))

    def shape(z):
        square = pattern * jnp.tanh(z)
        return half_square(jax.scipy.linalg.expm(square - square.T) @ z)

    return stretched(rng, shape, 1, 1, dim=4, quadratic=True)


# Transforms, sparse matrices and complex numbers.


@written
def fft(rng):
    """By Parseval's identity, the Hessian's eigenvalues are the squares of the filter's symmetric gains."""
    dim = 32
    gains = np.sqrt(curvatures(dim // 2 + 1))
    mirrored = np.concatenate([gains, gains[-2:0:-1]])

    def shape(r):
        return half_square_modulus(mirrored * jnp.fft.fft(r)) / dim

    return centred(rng, shape, FLAT, 1, dim, quadratic=True)


@written
def rfft(rng):
    """A filter with real gains is a circulant matrix."""
    dim = 30
    gains = np.sqrt(curvatures(dim // 2 + 1))

    def filtered(x, xp):
        return xp.fft.irfft(gains * xp.fft.rfft(x), dim)

    return least_squares(rng, partial(filtered, xp=jnp), matrix_of(partial(filtered, xp=np), dim))


@written
def fft2(rng):
    """The orthonormal transform keeps the length of z."""

    def shape(z):
        return half_square_modulus(jnp.fft.fft2(z.reshape(6, 6), norm="ortho"))

    return as_pytree(stretched(rng, shape, 1, 1, dim=36, quadratic=True), image=(6, 6))


@written
def dct(rng):
    """The map is an orthogonal transform followed by gains."""
    dim = 16
    gains = np.sqrt(curvatures(dim))
    matrix = matrix_of(lambda x: gains * scipy.fft.dct(x, norm="ortho"), dim)
    return least_squares(rng, lambda x: gains * jax.scipy.fft.dct(x, norm="ortho"), matrix)


@written
def convolution(rng):
    """A convolution is a Toeplitz matrix."""
    kernel = np.array([0.05, 0.2, 0.4, 0.2, 0.05])
    matrix = matrix_of(lambda x: np.convolve(x, kernel), 24)
    return least_squares(rng, lambda x: jnp.convolve(x, kernel), matrix)


@written
def convolution_2d(rng):
    """A separable kernel acts as the Kronecker product of two Toeplitz matrices."""
    taps = np.array([0.2, 0.7, 0.2])
    kernel = np.outer(taps, taps).reshape(1, 1, 3, 3)
    line = matrix_of(lambda x: np.convolve(x, taps, "same"), 6)

    def predict(x):
        return lax.conv(x.reshape(1, 1, 6, 6), kernel.astype(x.dtype), (1, 1), "SAME")

    return least_squares(rng, predict, np.kron(line, line))


def sparse_matrix(rng):
    """A tall matrix of full rank: a diagonal on top of scattered entries."""
    dim = 20
    scattered = 0.3 * rng.standard_normal((dim, dim)) * (rng.random((dim, dim)) < 0.1)
    return np.vstack([np.diag(np.sqrt(curvatures(dim))), scattered])


@written
def bcoo(rng):
    """The sparse matrix has the entries of the dense one."""
    matrix = sparse_matrix(rng)
    places = np.argwhere(matrix).astype(np.int32)
    entries = matrix[matrix != 0]
    return least_squares(rng, lambda x: sparse.BCOO((entries, places), shape=matrix.shape) @ x, matrix)


@written
def bcsr(rng):
    """The sparse matrix has the entries of the dense one."""
    matrix = sparse_matrix(rng)
    rows, columns = np.nonzero(matrix)
    starts = np.searchsorted(rows, np.arange(len(matrix) + 1))
    parts = (matrix[rows, columns], columns.astype(np.int32), starts.astype(np.int32))
    return least_squares(rng, lambda x: sparse.BCSR(parts, shape=matrix.shape) @ x, matrix)


@written
def segment_sum(rng):
    """Gathering by column and adding by row is the product with the matrix."""
    matrix = sparse_matrix(rng)
    rows, columns = np.nonzero(matrix)
    entries = matrix[rows, columns]
    return least_squares(rng, lambda x: jax.ops.segment_sum(entries * x[columns], rows, len(matrix)), matrix)


@written
def complex_product(rng):
    """A unitary matrix keeps the length of a complex vector."""
    gaussian = rng.standard_normal((6, 6)) + 1j * rng.standard_normal((6, 6))
    unitary = np.linalg.qr(gaussian)[0]

    def shape(z):
        return half_square_modulus(unitary @ lax.complex(z[:6], z[6:]))

    return as_pytree(stretched(rng, shape, 1, 1, dim=12, quadratic=True), real=(6,), imaginary=(6,))


@written
def complex_exponential(rng):
    """|exp(iz) − 1|²/2 = 1 − cos z, whose curvature is in [−1, 1]."""
    return stretched(rng, lambda z: z @ z + half_square_modulus(jnp.exp(1j * z) - 1), 1, 3)


# Callbacks and custom derivatives.


def on_host(function, shape, x):
    """`function(x)`, computed by NumPy and returned in the dtype of x."""
    result = jax.ShapeDtypeStruct(shape, x.dtype)

    def call(x):
        return np.asarray(function(np.asarray(x)), result.dtype)

    return jax.pure_callback(call, result, x, vmap_method="sequential")


def host_loss_with_vjp(value, gradient):
    @jax.custom_vjp
    def loss(x):
        return on_host(value, (), x)

    def forward(x):
        return loss(x), x

    def backward(x, cotangent):
        return (cotangent * on_host(gradient, x.shape, x),)

    loss.defvjp(forward, backward)
    return loss


def host_loss_with_jvp(value, gradient):
    @jax.custom_jvp
    def loss(x):
        return on_host(value, (), x)

    @loss.defjvp
    def push(primals, tangents):
        (x,) = primals
        return loss(x), on_host(gradient, x.shape, x) @ tangents[0]

    return loss


@written
def callback_plain(rng):
    """The Hessian is A."""
    A = positive_definite(rng)
    shape = host_loss_with_vjp(lambda r: r @ A @ r / 2, lambda r: A @ r)
    return centred(rng, shape, FLAT, 1, quadratic=True)


@written
def callback_expanded(rng):
    """(x − x*)ᵀA(x − x*)/2 multiplied out, so that its three terms cancel near x*."""
    A = positive_definite(rng)
    centre = 10 * rng.standard_normal(DIM)
    linear = A @ centre
    constant = centre @ linear / 2
    loss = host_loss_with_vjp(lambda x: x @ A @ x / 2 - linear @ x + constant, lambda x: A @ x - linear)
    return arguments(rng, loss, centre, FLAT, 1, quadratic=True)


@written
def callback_log_cosh(rng):
    """The curvature of log cosh is in (0, 1]."""
    shape = host_loss_with_jvp(lambda z: z @ z / 2 + np.sum(np.log(np.cosh(z))), lambda z: z + np.tanh(z))
    return stretched(rng, shape, 1, 2)


@written
def callback_float32(rng):
    """A diagonal quadratic computed in float32, whose curvatures are powers of two and so exact in it."""
    weights = np.float32(2) ** -(np.arange(DIM, dtype=np.float32) % 5)

    def value(r):
        return weights @ r.astype(np.float32) ** 2 / 2

    def gradient(r):
        return weights * r.astype(np.float32)

    return centred(rng, host_loss_with_jvp(value, gradient), 1 / 16, 1, quadratic=True)


@written
def custom_vjp_softplus(rng):
    """softplus(z) + softplus(−z) is least at 0, and its curvature is in (0, 1/2]."""

    @jax.custom_vjp
    def softplus(z):
        return jnp.maximum(z, 0) + jnp.log1p(jnp.exp(-jnp.abs(z)))

    def forward(z):
        return softplus(z), z

    def backward(z, cotangent):
        return (cotangent * jax.nn.sigmoid(z),)

    def shape(z):
        return half_square(z) + jnp.sum(softplus(z) + softplus(-z) - 2 * np.log(2))

    softplus.defvjp(forward, backward)
    return stretched(rng, shape, 1, 3 / 2)


# Differential equations. The bounds are 1% wider, far more than the solver's error.


def flow(field, start):
    """The state at time 1. The cap on the step keeps the relative error small even for a state below `atol`."""
    tolerance = 1e-8 if start.dtype == np.float64 else 1e-5
    times = jnp.array([0, 1], start.dtype)
    return odeint(field, start, times, rtol=tolerance, atol=tolerance, hmax=0.1)[-1]


@written
def odeint_rotation(rng):
    """The flow of a skew matrix keeps the length of z."""
    square = orthogonal(rng, 4)
    skew = (square - square.T) / 2
    return stretched(rng, lambda z: half_square(flow(lambda y, _: skew @ y, z)), 0.99, 1.01, dim=4)


@written
def odeint_decay(rng):
    """The flow scales each coordinate by exp(−rate), the square root of its curvature."""
    rates = -np.log(curvatures()) / 2
    return centred(rng, lambda r: half_square(flow(lambda y, _: -rates * y, r)), 0.99 * FLAT, 1.01)


# Other idioms.


@written
def checkpoint(rng):
    """Recomputing changes no value, and the curvature of pseudo_huber is in (0, 1]."""
    rotation = orthogonal(rng, DIM)
    block = jax.checkpoint(lambda z: pseudo_huber(rotation @ z))
    return stretched(rng, lambda z: half_square(z) + jnp.sum(block(z)), 1, 2)


@written
def einsum(rng):
    """X ↦ AXBᵀ is the Kronecker product of A and B."""
    left = stretch(rng, 4)
    right = orthogonal(rng, 7, 5)

    def predict(x):
        return jnp.einsum("ai,ij,bj->ab", left, x.reshape(4, 5), right)

    return as_pytree(least_squares(rng, predict, np.kron(left, right)), top=(3, 5), bottom=(5,))


@written
def sort(rng):
    """A sum does not depend on the order of its terms, and the curvature of pseudo_huber is in (0, 1]."""

    def shape(z):
        ordered = jnp.sort(z)
        return half_square(ordered) + jnp.sum(pseudo_huber(ordered))

    return stretched(rng, shape, 1, 2)


@written
def logsumexp(rng):
    """The Hessian of logsumexp(z, −z) is the covariance of a random unit vector, so it is in [0, 1]."""

    def shape(z):
        both = jnp.concatenate([z, -z])
        return half_square(z) + jax.nn.logsumexp(both) - np.log(2 * DIM)

    return stretched(rng, shape, 1, 2)


@written
def masked_softmax(rng):
    """Cross-entropy with uniform labels on the kept logits is least at 0, and its Hessian is in [0, 1/2].

    This holds wherever the logits are far below 1e9.
    """
    mask = np.array([1, 1, 0, 1, 0, 1, 1, 0], np.float32)
    kept = np.flatnonzero(mask)

    def shape(z):
        logits = z + (1 - jnp.asarray(mask)) * -1e9
        cross_entropy = -jnp.mean(jnp.log(jax.nn.softmax(logits)[kept]))
        return half_square(z) + cross_entropy - np.log(len(kept))

    return stretched(rng, shape, 1, 3 / 2)


@written
def standardised(rng):
    """Linear regression on columns with a mean of 300. The table is exact in float32, so both dtypes share it."""
    rows = 200
    table = 300 + rng.standard_normal((rows, DIM)) @ stretch(rng)
    table = table.astype(np.float32).astype(float)

    def predict(x, table):
        features = (table - table.mean(axis=0)) / table.std(axis=0)
        return (features @ x[:DIM] + x[DIM]) / rows**0.5

    matrix = matrix_of(lambda x: predict(x, table), DIM + 1)
    return as_pytree(least_squares(rng, predict, matrix, data=table), weights=(DIM,), bias=())
