"""No false alarm: every guarantee and audit, with true constants, wherever rounding is at its worst.

The default is a sample of the grid that changes with the commit. `--full` (nox -s stress) runs all of it.
"""

import itertools
import random

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax

import gdbench as gb
from gdbench.guarantees import GUARANTEES
from tests.checks import written_losses


def diagonal(x, d):
    return jnp.sum(d["values"] * (x - d["centre"]) ** 2) / 2 + d["offset"]


def rotated(x, d):
    return (x - d["centre"]) @ d["A"] @ (x - d["centre"]) / 2 + d["offset"]


def expanded(x, d):
    return x @ d["A"] @ x / 2 - d["b"] @ x + d["k"] + d["offset"]


def least_squares(x, d):
    return jnp.sum((d["root"] @ x - d["y"]) ** 2) / 2 + d["offset"]


def hidden_offset(x, d):
    return (rotated(x, d) + 1e4 * d["scale"]) - 1e4 * d["scale"]


def hidden_float32(x, d):
    r = (x - d["centre"]).astype(jnp.float32)
    return jnp.sum(d["values"].astype(jnp.float32) * r * r) / 2 + d["offset"]


def scanned(x, d):
    def add(total, row):
        return total + row[0] * (row[1] + 1e3 - 1e3) ** 2 / 2, None

    return lax.scan(add, d["offset"], (d["values"], x - d["centre"]))[0]


def looped(x, d):
    def add(carry):
        i, total = carry
        return i + 1, total + d["values"][i] * (x[i] - d["centre"][i]) ** 2 / 2

    return lax.while_loop(lambda carry: carry[0] < len(x), add, (0, d["offset"] + 0 * x[0]))[1]


def branching(x, d):
    r = (x - d["centre"] + 1e3) - 1e3
    kinked = lax.cond(jnp.abs(r[0]) < 0.5, lambda: r[0] ** 2 / 2, lambda: jnp.abs(r[0]) / 2 - 0.125)
    return d["mu"] * r @ r / 2 + (d["scale"] - d["mu"]) * kinked + d["offset"]


def soft(softplus):
    def loss(x, d):
        z = d["basis"] @ (x - d["centre"])
        smooth = jnp.sum(softplus(z) + softplus(-z) - 2 * np.log(2))  # Its curvature is at most 1/2.
        return 2 * (d["scale"] - d["mu"]) * smooth + d["mu"] * z @ z / 2 + d["offset"]

    return loss


def ripples(x, d):
    r = x - d["centre"]
    return d["scale"] * jnp.sum(r * r + 3 * jnp.sin(r) ** 2) / 8 + d["offset"]


QUADRATICS = [diagonal, rotated, expanded, least_squares, hidden_offset, hidden_float32, scanned, looped]
LOSSES = {loss.__name__: loss for loss in (*QUADRATICS, branching, ripples)}
LOSSES |= {"logistic": soft(jax.nn.softplus), "naive_logistic": soft(lambda z: jnp.log(1 + jnp.exp(z)))}
SEEDS = 4


def problem(name, dim, dtype, kappa, scale, offset, far):
    rng = np.random.default_rng([dim, int(kappa)])
    values = scale * np.geomspace(1, 1 / kappa, dim)
    basis = np.linalg.qr(rng.standard_normal((dim, dim)))[0]
    A = (basis.T * values) @ basis
    A = (A + A.T) / 2
    root = np.sqrt(values)[:, None] * basis
    centre = far * (1e6 if dtype == "float64" else 1e3) * rng.standard_normal(dim)
    data = {"values": values, "centre": centre, "offset": offset, "scale": scale, "mu": scale / kappa}
    data |= {"A": A, "b": A @ centre, "k": centre @ A @ centre / 2, "root": root, "y": root @ centre, "basis": basis}
    axes = basis if LOSSES[name] in (rotated, expanded, least_squares, hidden_offset) else np.eye(dim)
    # A random start, the top eigenvector, exact line search's worst case, and the minimiser itself.
    starts = centre + np.array([rng.standard_normal(dim), axes[0], axes[-1] + axes[0] / kappa, np.zeros(dim)])
    known = {"mu": values[-1], "quadratic": True} if LOSSES[name] in QUADRATICS else {"mu": scale / kappa}
    if name == "ripples":
        known = {"pl": 0.175 * scale / 8, "min_curvature": -scale / 2}
    return gb.Problem(
        LOSSES[name],
        starts[0],
        data=data,
        name=f"{name} dim={dim} kappa={kappa:g} scale={scale:g} offset={offset:g} far={far}",
        start=starts.__getitem__,
        beta=scale,
        f_star=offset,
        x_star=centre,
        **known,
    )


METHODS = [
    gb.methods.gd(gb.per_problem(lambda p: [0.5 / p.beta, 1 / p.beta, 1.5 / p.beta, 2 / (p.beta + (p.mu or p.beta))])),
    *(name for name in gb.methods.BUILT_IN if name != "gd"),
    gb.methods.armijo(c=0.99, name="strict armijo"),
    gb.from_optax(optax.adam, learning_rate=0.1),
    # optax holds momentum as a sum of gradients, which rounds differently from the built-in methods.
    gb.from_optax(
        optax.sgd,
        name="optax as nesterov",
        claims="nesterov_strongly_convex",
        learning_rate=gb.per_problem(lambda p: 1 / p.beta),
        momentum=gb.per_problem(lambda p: (p.beta**0.5 - p.mu**0.5) / (p.beta**0.5 + p.mu**0.5)),
        nesterov=True,
    ),
    gb.from_optax(
        optax.sgd,
        name="optax as heavy ball",
        claims="heavy_ball",
        learning_rate=gb.per_problem(lambda p: 4 / (p.beta**0.5 + p.mu**0.5) ** 2),
        momentum=gb.per_problem(lambda p: ((p.beta**0.5 - p.mu**0.5) / (p.beta**0.5 + p.mu**0.5)) ** 2),
    ),
]
GRID = list(itertools.product((1, 2, 1e2, 1e6, 1e12), (1e-12, 1.0, 1e12), (0.0, 1e8), (0, 1)))
# These cancel three or four digits on purpose. Float32 then cannot resolve a short step to 1%, only a gross failure.
CANCELLING = ("hidden_offset", "scanned", "branching")
STANDING_STILL = gb.Method(step=lambda x, state, f: (x, state), claims="gd")
SHAPES = list(itertools.product(LOSSES, (1, 2, 12, 100), ("float64", "float32")))


def share_resolved(problem, dtype, which="guarantee == 'descent_lemma'"):
    """Of the checks of ten short steps."""
    short = gb.methods.gd(gb.per_problem(lambda p: 0.1 / p.beta))
    checks = gb.run(problem, short, steps=10, tolerance=0, dtype=dtype).checks.query(which)
    return checks["held"].sum() / (checks["held"] + checks["unresolved"]).sum()


@pytest.mark.parametrize(("name", "dim", "dtype"), SHAPES)
@pytest.mark.sampled(4)
def test_true_constants_are_never_violated(name, dim, dtype, full, record_property):
    cells = random.Random(f"{name}{dim}{dtype}").sample(GRID, 6 if not full else len(GRID) if dim < 100 else 15)
    results = gb.run(
        [problem(name, dim, dtype, *cell) for cell in cells], METHODS, steps=1200, tolerance=0, seeds=SEEDS, dtype=dtype
    )
    results.assert_ok()
    checks = results.checks
    assert not checks["reason"].str.contains("no accusation").any()
    assert checks["held"].sum() > 0
    # With no offset and no far minimiser, rounding must leave most of the first steps resolved.
    plain = problem(name, dim, dtype, 1e2 if dim > 1 else 1, 1.0, 0.0, 0)
    if dtype == "float32" and name in CANCELLING:
        assert not gb.run(plain, STANDING_STILL, steps=3, dtype=dtype).ok
    else:
        assert share_resolved(plain, dtype) >= 0.5
    record_property("runs", int((results.runs["status"] != "skipped").sum()))
    record_property("verdicts", int(checks[["held", "unresolved"]].sum().sum()))


WRITTEN = list(itertools.product(written_losses.LOSSES, ("float64", "float32")))
# One of each kind: fixed steps, momentum, a potential, two line searches, and a path for the audits alone.
FEWER_METHODS = [METHODS[0], "chebyshev", "nesterov_strongly_convex", "armijo", "exact_line_search", METHODS[-3]]


@pytest.mark.parametrize(("name", "dtype"), WRITTEN)
@pytest.mark.sampled(3)
def test_no_way_to_write_a_loss_raises_a_false_alarm(name, dtype, record_property):
    written = written_losses.LOSSES[name]()
    results = gb.run(written, FEWER_METHODS, steps=400, tolerance=0, dtype=dtype)
    results.assert_ok()
    claims_resolved = share_resolved(written, dtype, "kind == 'claim'")
    if (name, dtype) == ("standardised", "float32"):
        # Its data cancel 300 to 1, so the allowance for rounding is over 1% of one short step. Only the rates resolve.
        assert claims_resolved >= 0.1
    else:
        assert claims_resolved >= 0.5
    if dtype == "float64":  # In float32, a deep loss cannot show that so short a step is right to 1%.
        assert share_resolved(written, dtype) >= 0.8
    record_property("runs", int((results.runs["status"] != "skipped").sum()))


def test_the_grid_reaches_every_guarantee():
    results = gb.run(problem("rotated", 2, "float64", 1e2, 1.0, 0.0, 0), METHODS, steps=128, tolerance=0, seeds=SEEDS)
    assert set(results.checks.query("verdict == 'held'")["guarantee"]) >= set(GUARANTEES) - {"proximal_ceiling"}
