import math

import jax
import numpy as np
import pytest
from scipy.integrate import quad

import gdbench as gb
from gdbench import learning


def gaussian(x, sigma=1.0):
    return np.exp(-np.sum(x * x, axis=1) / (2 * sigma**2))


@pytest.mark.parametrize(("slope", "epsilon", "units"), [(2.1, 0.3, 7), (1, 0.3, 4), (0.1, 1, 1), (0, 0.1, 1)])
def test_threshold_network_is_within_epsilon_on_the_steepest_function(slope, epsilon, units):
    network = learning.threshold_network(lambda x: 5 + slope * x, lipschitz=slope, epsilon=epsilon)
    x = np.linspace(0, 1, 10_001)
    assert network.units == units
    assert np.abs(network(x) - 5 - slope * x).max() == pytest.approx(min(epsilon, slope), abs=3e-4)
    assert np.abs(network(x) - 5 - slope * x).max() <= epsilon + 1e-14
    assert network(0.0) == 5


@pytest.mark.parametrize(("dimension", "axis"), [(1, 0), (2, 0), (2, 1), (3, 2)])
def test_relu_network_follows_every_axis(dimension, axis):
    network = learning.relu_network(lambda x: x[:, axis], dimension=dimension, delta=0.05, epsilon=0.05)
    x = np.random.default_rng(0).random((2000, dimension))
    # Rounding to the centre of a cell is off by a quarter of its side on average.
    assert np.abs(network(x) - x[:, axis]).mean() == pytest.approx(0.05 / 4, rel=0.1)
    assert 20**dimension < network.units <= (4 * dimension + 1) * 20**dimension


def test_a_network_is_a_jax_function_and_leaves_the_precision_alone():
    network = learning.relu_network(lambda x: x.sum(axis=1), dimension=2, delta=0.25, epsilon=0.5)
    x = np.array([[0.1, 0.6], [0.9, 0.9]])
    before = jax.config.jax_enable_x64
    assert jax.jit(jax.vmap(network))(x) == pytest.approx([0.75, 1.75], abs=1e-4)
    assert jax.grad(network)(x[0]).tolist() == pytest.approx([0, 0], abs=1e-4)
    assert isinstance(network(x), np.ndarray)
    assert network(x) == pytest.approx([0.75, 1.75], abs=1e-12)
    assert jax.config.jax_enable_x64 == before


@pytest.mark.parametrize(
    ("dimension", "sigma", "constant"),
    [(1, 1, 0.7978845608028654), (2, 1, 1.2533141373155003), (3, 0.5, 3.1915382432114616)],
)
def test_numerical_constant_of_a_shifted_gaussian(dimension, sigma, constant):
    found = learning.barron_constant(lambda x: gaussian(x - 0.7, sigma), dimension=dimension)
    assert found == pytest.approx(constant, rel=1e-4)


def test_numerical_constant_where_the_transform_changes_sign():
    expected = quad(lambda w: w * abs(math.cos(2 * w)) * math.exp(-w * w / 2), 0, 9, limit=200)[0]
    found = learning.barron_constant(lambda x: gaussian(x - 2) + gaussian(x + 2), dimension=1, extent=10)
    assert found == pytest.approx(expected * 2 * math.sqrt(2 * math.pi) / math.pi, rel=1e-4)


def test_a_wide_sampled_network_converges_to_the_function():
    def lopsided(x):
        return gaussian(x - [0.5, -0.2]) * np.sin(2 * x[:, 0] + 1)

    x = np.random.default_rng(0).uniform(-1.4, 1.4, (100, 2))
    network = learning.barron_network(lopsided, dimension=2, units=200_000, radius=2)
    assert np.mean((network(x) - lopsided(x)) ** 2) < 1e-3 * np.var(lopsided(x))
    network = learning.gaussian_network(dimension=2, units=200_000, sigma=0.7, radius=2)
    assert np.mean((network(x) - gaussian(x, 0.7)) ** 2) < 1e-3 * np.var(gaussian(x, 0.7))


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: learning.relu_network(gaussian, dimension=20, delta=0.1, epsilon=1), "exponential"),
        (lambda: learning.relu_network(gaussian, dimension=1000, delta=1e-9, epsilon=1), "exponential"),
        (lambda: learning.relu_network(lambda x: x.sum(1), dimension=2, delta=0.1, epsilon=0.1), "steeper"),
        (lambda: learning.threshold_network(lambda x: 1.01 * x, lipschitz=1, epsilon=0.1), "steeper"),
        (lambda: learning.threshold_network(np.sin, lipschitz=1, epsilon=1e-12), "weights"),
        (lambda: learning.threshold_network(lambda x: x[:3], lipschitz=1, epsilon=0.1), "each point"),
        (lambda: learning.barron_constant(lambda x: np.exp(-3 * np.abs(x)), dimension=1), "infinite"),
        (lambda: learning.barron_constant(np.cos, dimension=1), "die away"),
        (lambda: learning.barron_constant(gaussian, dimension=4), "dimension"),
        (lambda: learning.gaussian_network(dimension=3, units=2)(np.ones((4, 2))), "3 numbers"),
    ],
)
def test_what_the_theorems_do_not_cover_is_refused(build, words):
    with pytest.raises(gb.InputError, match=words):
        build()
