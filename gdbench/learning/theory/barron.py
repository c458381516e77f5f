"""Barron's constant from a numerical Fourier transform, and the sigmoid network that its proof samples."""

from typing import Annotated

import numpy as np
from pydantic import Field
from scipy import fft

from gdbench._support.validation import Count, Positive, Seed, validated
from gdbench.errors import InputError
from gdbench.learning.theory.bounds import barron_gaussian
from gdbench.learning.theory.networks import Network, Target, require_weights, values_at

LowDimension = Annotated[Count, Field(le=3)]

# Points on each axis, before and after the zero padding that resolves the kink of ‖w‖ at 0.
_GRIDS = {1: (4096, 2**19), 2: (256, 1024), 3: (80, 160)}


def _spectrum(function: Target, dimension: int, extent: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The frequencies of one axis, and on their grid each term of Barron's integral and the phase of f̂."""
    points, padded = _GRIDS[dimension]
    axis, spacing = np.linspace(-extent, extent, points, endpoint=False, retstep=True)
    grid = np.stack(np.meshgrid(*[axis] * dimension, indexing="ij"), axis=-1)
    values = values_at(function, grid.reshape(-1, dimension)).reshape(grid.shape[:-1])
    if np.abs(values[np.abs(grid).max(axis=-1) >= axis[-1]]).max() >= 1e-6 * np.abs(values).max():
        raise InputError(
            f"The function must be nonzero somewhere, and die away within extent = {extent:g} of the origin. "
            "Raise extent."
        )
    frequencies = 2 * np.pi * fft.fftfreq(padded, spacing)
    each = np.meshgrid(*[frequencies] * dimension, indexing="ij", sparse=True)
    transform = fft.fftn(values, [padded] * dimension) / padded**dimension
    norms = np.sqrt(sum(w * w for w in each))
    terms = norms * np.abs(transform)
    if terms[norms > 0.75 * np.pi / spacing].sum() > 1e-3 * terms.sum():
        raise InputError(
            "The function's spectrum has not died away at the grid's highest frequency. Lower extent if the "
            "function is narrow; if it has a kink or a jump, its Barron constant may be infinite."
        )
    return frequencies, terms, np.angle(transform) + extent * sum(each)


@validated
def barron_constant(function: Target, *, dimension: LowDimension, extent: Positive = 8.0) -> float:
    """C = (2π)^−d ∫ ‖w‖·|f̂(w)| dw, for a function of rows that vanishes outside [−extent, extent]^d."""
    return float(_spectrum(function, dimension, extent)[1].sum())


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
    """A random sigmoid network whose expected squared error on the ball is at most `barron_error`."""
    require_weights(units * (dimension + 2), "The sigmoid network", "Use fewer units.")
    if radius > extent:
        raise InputError(f"radius = {radius:g} reaches outside the grid. Raise extent, which is {extent:g}.")
    frequencies, terms, phases = _spectrum(function, dimension, extent)
    generator, constant = np.random.default_rng(seed), terms.sum()
    drawn = np.unravel_index(generator.choice(terms.size, units, p=terms.ravel() / constant), terms.shape)
    at_origin = values_at(function, np.zeros((1, dimension)))[0]
    return _sampled(frequencies[np.transpose(drawn)], phases[drawn], constant, at_origin, radius, generator)


@validated
def gaussian_network(
    *, dimension: Count, units: Count, sigma: Positive = 1.0, radius: Positive = 1.0, seed: Seed = 0
) -> Network:
    """`barron_network` for exp(−‖x‖²/2σ²), in any dimension."""
    require_weights(units * (dimension + 2), "The sigmoid network", "Use fewer units.")
    generator = np.random.default_rng(seed)
    directions = generator.standard_normal((units, dimension))
    # Weighting a Gaussian spectrum by ‖w‖ gives the length one more degree of freedom.
    lengths = np.sqrt(generator.chisquare(dimension + 1, units)) / sigma
    frequencies = directions * (lengths / np.linalg.norm(directions, axis=1))[:, None]
    constant = barron_gaussian(dimension=dimension, sigma=sigma)
    return _sampled(frequencies, np.zeros(units), constant, 1.0, radius, generator)


def _sampled(
    frequencies: np.ndarray,
    phases: np.ndarray,
    constant: float,
    at_origin: float,
    radius: float,
    generator: np.random.Generator,
) -> Network:
    """f(x) − f(0) is the mean of −2rC·sin(‖w‖b + phase)·[w·x ≥ ‖w‖b], for w ∝ ‖w‖·|f̂| and b uniform on [0, r]."""
    units, lengths = len(phases), np.linalg.norm(frequencies, axis=1)
    offsets = generator.uniform(0, radius, units)
    heights = -2 * radius * constant * np.sin(lengths * offsets + phases) / units
    # At this slope a sigmoid's difference from a step stays far below the sampling error.
    slope = 100 * np.sqrt(units) / radius
    hidden = slope * frequencies.T / lengths, -slope * offsets
    return Network("sigmoid", (hidden, (heights[:, None], np.array([at_origin]))))
