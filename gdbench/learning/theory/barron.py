"""Barron's constant from a numerical Fourier transform, and the sigmoid network that its proof samples."""

from typing import Annotated, NamedTuple

import numpy as np
from jaxtyping import Float
from pydantic import Field
from scipy import fft

from gdbench._support.validation import Count, Positive, Seed, validated
from gdbench.errors import InputError
from gdbench.learning.theory.bounds import barron_gaussian
from gdbench.learning.theory.networks import Layer, Network, Target, require_weights, values_at

LowDimension = Annotated[Count, Field(le=3)]

# By dimension, the points on each axis, and their number after zero padding. Padding makes the grid of frequencies
# finer, which the kink of ‖w‖ at 0 needs.
_POINTS = {1: 4096, 2: 256, 3: 80}
_PADDED_POINTS = {1: 2**19, 2: 1024, 3: 160}


class _Spectrum(NamedTuple):
    """The frequencies of one axis, and on their grid each term of Barron's integral and the phase of f̂."""

    frequencies: Float[np.ndarray, " padded"]
    terms: Float[np.ndarray, "*grid"]
    phases: Float[np.ndarray, "*grid"]


def _spectrum(function: Target, dimension: int, extent: float) -> _Spectrum:
    """Refuses a function that has not died away at the edge of the grid, in space or in frequency."""
    padded = _PADDED_POINTS[dimension]
    axis, spacing = np.linspace(-extent, extent, _POINTS[dimension], endpoint=False, retstep=True)
    axes = [axis] * dimension
    grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    values = values_at(function, grid.reshape(-1, dimension)).reshape(grid.shape[:-1])
    on_edge = np.abs(grid).max(axis=-1) >= axis[-1]
    if np.abs(values[on_edge]).max() >= 1e-6 * np.abs(values).max():
        raise InputError(
            f"The function must be nonzero somewhere, and die away within extent = {extent:g} of the origin. "
            "Raise extent."
        )
    frequencies = 2 * np.pi * fft.fftfreq(padded, spacing)
    frequency_axes = [frequencies] * dimension
    components = np.meshgrid(*frequency_axes, indexing="ij", sparse=True)
    transform = fft.fftn(values, [padded] * dimension) / padded**dimension
    norms = np.sqrt(sum(w * w for w in components))
    terms = norms * np.abs(transform)
    near_nyquist = norms > 0.75 * np.pi / spacing
    if terms[near_nyquist].sum() > 1e-3 * terms.sum():
        raise InputError(
            "The function's spectrum has not died away at the grid's highest frequency. Lower extent if the "
            "function is narrow; if it has a kink or a jump, its Barron constant may be infinite."
        )
    # The FFT takes the grid to start at 0, and it starts at −extent.
    phases = np.angle(transform) + extent * sum(components)
    return _Spectrum(frequencies, terms, phases)


@validated
def barron_constant(function: Target, *, dimension: LowDimension, extent: Positive = 8.0) -> float:
    """C = (2π)^−d ∫ ‖w‖·|f̂(w)| dw, for a function that vanishes outside [−extent, extent]^d.

    Args:
        function: f, which takes an array with a row per point, and returns a number per point.
        dimension: d, the number of inputs, at most 3.
        extent: The half-width of the cube outside which f is negligible.

    Example:
        >>> import gdbench as gb
        >>> import numpy as np
        >>> def gaussian(x):
        ...     return np.exp(-np.sum(x * x, axis=1) / 2)
        >>> round(gb.learning.barron_constant(gaussian, dimension=1), 3)
        0.798
    """
    return float(_spectrum(function, dimension, extent).terms.sum())


@validated
def barron_network(
    function: Target,
    *,
    dimension: LowDimension,
    units: Count,
    radius: Positive = 1.0,
    extent: Positive = 8.0,
    seed: Seed = 0,
) -> Network:
    """A random sigmoid network whose expected squared error on the ball is at most `barron_error`.

    Args:
        function: f, which takes an array with a row per point, and returns a number per point.
        dimension: d, the number of inputs, at most 3.
        units: The number of sigmoid units.
        radius: The radius of the ball.
        extent: The half-width of the cube outside which f is negligible.
        seed: Picks the units.

    Example:
        >>> import gdbench as gb
        >>> import numpy as np
        >>> def gaussian(x):
        ...     return np.exp(-np.sum(x * x, axis=1) / 2)
        >>> gb.learning.barron_network(gaussian, dimension=1, units=50)
        Network(sigmoid, inputs=1, units=50)
    """
    require_weights(units * (dimension + 2), "The sigmoid network", "Use fewer units.")
    if radius > extent:
        raise InputError(f"radius = {radius:g} reaches outside the grid. Raise extent, which is {extent:g}.")
    spectrum = _spectrum(function, dimension, extent)
    generator = np.random.default_rng(seed)
    constant = spectrum.terms.sum()
    flat_indices = generator.choice(spectrum.terms.size, units, p=spectrum.terms.ravel() / constant)
    drawn = np.unravel_index(flat_indices, spectrum.terms.shape)
    frequencies = spectrum.frequencies[np.transpose(drawn)]
    at_origin = values_at(function, np.zeros((1, dimension)))[0]
    return _sampled(frequencies, spectrum.phases[drawn], constant, at_origin, radius, generator)


@validated
def gaussian_network(
    *, dimension: Count, units: Count, sigma: Positive = 1.0, radius: Positive = 1.0, seed: Seed = 0
) -> Network:
    """`barron_network` for exp(−‖x‖²/2σ²), in any dimension.

    Args:
        dimension: The number of inputs.
        units: The number of sigmoid units.
        sigma: σ, the width of the Gaussian.
        radius: The radius of the ball.
        seed: Picks the units.

    Example:
        >>> import gdbench as gb
        >>> gb.learning.gaussian_network(dimension=30, units=50)
        Network(sigmoid, inputs=30, units=50)
    """
    require_weights(units * (dimension + 2), "The sigmoid network", "Use fewer units.")
    generator = np.random.default_rng(seed)
    directions = generator.standard_normal((units, dimension))
    # Weighting a Gaussian spectrum by ‖w‖ gives the length one more degree of freedom.
    lengths = np.sqrt(generator.chisquare(dimension + 1, units)) / sigma
    frequencies = directions * (lengths / np.linalg.norm(directions, axis=1))[:, None]
    constant = barron_gaussian(dimension=dimension, sigma=sigma)
    return _sampled(frequencies, np.zeros(units), constant, 1.0, radius, generator)


def _sampled(
    frequencies: Float[np.ndarray, "units dim"],
    phases: Float[np.ndarray, " units"],
    constant: float,
    at_origin: float,
    radius: float,
    generator: np.random.Generator,
) -> Network:
    """A network with a unit for each drawn frequency w.

    f(x) − f(0) is the mean of −2rC·sin(‖w‖b + phase)·[w·x ≥ ‖w‖b], for w ∝ ‖w‖·|f̂| and b uniform on [0, r].
    Each unit is one draw of that term, with a steep sigmoid for the step.
    """
    units = len(phases)
    lengths = np.linalg.norm(frequencies, axis=1)
    offsets = generator.uniform(0, radius, units)
    heights = -2 * radius * constant * np.sin(lengths * offsets + phases) / units
    # At this slope a sigmoid's difference from a step stays far below the sampling error.
    slope = 100 * np.sqrt(units) / radius
    hidden = Layer(slope * frequencies.T / lengths, -slope * offsets)
    output = Layer(heights[:, None], np.array([at_origin]))
    return Network("sigmoid", (hidden, output))
