"""Each law is broken by a slip of its kind, and by no right optimiser."""

import functools
import itertools
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import gdbench as gb
from gdbench._verification.laws import LAWS
from gdbench._verification.subjects import subject_of
from gdbench.methods.optax_catalogue import factories

each = jax.tree.map


def finding(name, method):
    return LAWS[name].tried_on(subject_of(gb.as_method(method)))


def broken_laws(method):
    subject = subject_of(gb.as_method(method))
    return {law.name for law in LAWS.values() if law.is_universal and law.tried_on(subject).verdict == "violated"}


def leafwise(direction):
    """Descent along `direction(gradient, parameters, k)` of each leaf."""

    def factory(learning_rate):
        def update(gradients, k, params):
            return each(lambda g, p: -learning_rate * direction(g, p, k), gradients, params), k + 1

        return optax.GradientTransformation(lambda params: jnp.zeros((), jnp.int32), update)

    return factory


def halving(is_good):
    """A line search that takes the first step for which `is_good(new value, old value)`."""

    def step(x, state, f):
        value, gradient = f.value_and_grad(x)
        length = jax.lax.while_loop(
            lambda t: ~is_good(f(x - t * gradient), value) & (t > 1e-20), lambda t: t / 2, jnp.ones((), x.dtype)
        )
        return x - length * gradient, state

    return gb.Method(step=step)


def with_memory_of_its_own():
    calls = itertools.count(1)
    return optax.stateless(lambda gradients, _: each(functools.partial(jnp.multiply, -0.5 / next(calls)), gradients))


def with_state(init, advance=lambda state: state):
    return optax.GradientTransformation(init, lambda g, state, _: (each(lambda a: -a / 2, g), advance(state)))


CONSTANT = jnp.zeros(3)
SLIPS = [
    ("progress", leafwise(lambda g, p, k: -g), "the gap is still"),
    ("no_blow_up", leafwise(lambda g, p, k: jnp.sign(g) * 1.02**k), "grows"),
    ("everything_moves", leafwise(lambda g, p, k: g * (g.ndim != 0) + 1e-3 * p), r"x\['scalar'\] ignore"),
    ("everything_moves", leafwise(lambda g, p, k: g if g.ndim else -g / 100), r"x\['scalar'\] never comes"),
    ("everything_moves", leafwise(lambda g, p, k: g * (g.size < 2**16)), "70,000 of the 70,000"),
    ("everything_moves", leafwise(lambda g, p, k: g * (g.ndim < 4)), "kernel"),
    ("keeps_shapes", leafwise(lambda g, p, k: g.squeeze() if g.ndim == 2 else g), "column"),
    ("finite_at_zero", leafwise(lambda g, p, k: g / jnp.abs(g)), "a zero gradient"),
    ("finite_at_zero", leafwise(lambda g, p, k: g * p / p), "zero parameters"),
    ("finite_at_zero", leafwise(lambda g, p, k: g / (jnp.abs(g) + 1e-60)), "in float32"),
    ("low_precision", leafwise(lambda g, p, k: g * (1 - jnp.asarray(0.999, g.dtype)) * 1000), "in bfloat16"),
    ("low_precision", leafwise(lambda g, p, k: g * (1 - jnp.asarray(1 - 1e-7, g.dtype)) * 1e7), "in float32"),
    ("large_constant", halving(lambda new, old: new < old - 1e-5 * jnp.abs(old)), "added"),
    ("steps_back_from_nan", halving(lambda new, old: ~(new >= old)), "not finite"),
    ("keeps_shapes", leafwise(lambda g, p, k: jnp.atleast_1d(g)), r"x\['scalar'\] is float64\[1\]"),
    ("keeps_shapes", leafwise(lambda g, p, k: g * jnp.float32(1)), "in bfloat16, the update of x"),
    ("keeps_shapes", with_state(lambda _: jnp.zeros((), jnp.int32), lambda k: k + 0.5), "state is float"),
    ("resumes", with_memory_of_its_own(), "apart"),
    ("jit_equals_eager", with_memory_of_its_own(), "apart"),
    ("safe_to_donate", with_state(lambda params: params), "same buffer as x"),
    ("safe_to_donate", with_state(lambda _: [jnp.zeros(3)] * 2), r"state\[1\] is the same buffer as state\[0\]"),
    ("safe_to_donate", with_state(lambda _: CONSTANT), "another run"),
    ("scale_invariant", "optax.sgd", "not finite|apart"),
    ("layout_invariant", "optax.lamb", "in one vector"),
    ("steady_step", "optax.rmsprop", "in step 2"),
]


@pytest.mark.parametrize(("name", "method", "words"), SLIPS, ids=[f"{name}: {words}" for name, _, words in SLIPS])
def test_a_slip_breaks_its_law(name, method, words):
    verdict, reason = finding(name, method)
    assert verdict == "violated"
    assert re.search(words, reason), reason


def test_every_law_can_fail():
    assert {name for name, *_ in SLIPS} == set(LAWS)


def test_adam_obeys_every_law_at_a_rate_that_it_is_given():
    subject = subject_of(gb.as_method(optax.adam(1e-5)))
    unheld = [law.name for law in LAWS.values() if law.tried_on(subject).verdict != "held"]
    assert unheld == ["steps_back_from_nan"]


def test_a_search_that_never_ends_is_a_finding():
    def step(x, state, f):
        return jax.lax.while_loop(lambda y: f(y) > -1, lambda y: y / 2, x), state

    assert "a loop had not ended" in finding("progress", gb.Method(step=step)).reason


def documented_faults():
    page = (Path(__file__).parents[2] / "docs" / "laws.md").read_text("utf-8")
    faults = {}
    for names, law in re.findall(r"^\| (`(?:optax|torch)\..*?) \| `(\w+)` \|", page, re.MULTILINE):
        for name in re.findall(r"`(.*?)`", names):
            faults.setdefault(name, set()).add(law)
    return faults


TORCH = "Adadelta Adafactor Adagrad Adam AdamW Adamax ASGD LBFGS Muon NAdam RAdam RMSprop Rprop SGD"
PUBLISHED = [*factories(), *(f"torch.optim.{name}" for name in TORCH.split())]


@pytest.mark.parametrize("name", PUBLISHED)
@pytest.mark.sampled(1)
def test_a_published_optimiser_breaks_only_the_laws_that_the_docs_say(name):
    if name.startswith("torch"):
        pytest.importorskip("torch")
    assert broken_laws(name) == documented_faults().get(name, set())


def test_a_torch_counter_outside_the_state_is_lost_in_a_checkpoint():
    torch = pytest.importorskip("torch")

    class WarmingUp(torch.optim.SGD):
        calls = 0

        def step(self):
            self.calls += 1
            for p in self.param_groups[0]["params"]:
                p.grad *= min(self.calls / 10, 1)
            super().step()

    assert broken_laws(WarmingUp) == {"resumes"}


def test_a_generator_is_held_to_the_laws_too():
    def normalised(x, f, step):
        while True:
            gradient = f.grad(x)
            x = x - step * gradient / np.linalg.norm(gradient)
            yield x

    assert broken_laws(normalised) == {"finite_at_zero"}


def test_a_claimed_law_binds_and_an_unclaimed_one_informs():
    results = gb.verify(optax.rmsprop, claims=["scale_invariant", "steady_step"])
    assert results.claims[["guarantee", "verdict"]].values.tolist() == [
        ["scale_invariant", "held"],
        ["steady_step", "violated"],
    ]
    (failure,) = results.failures()
    assert "breaks steady_step" in failure
    assert "It does not claim, but has: layout_invariant." in str(results)
    assert results.checks.query("kind == 'law'")["verdict"].isin(["held", "not_applicable"]).all()


def test_a_claimed_law_leaves_a_method_to_be_tuned():
    assert gb.run("boyd", gb.from_optax(optax.adam, claims="steady_step"), steps=5).runs["tuned"].any()


UNUSUAL = {
    "momentum": functools.partial(optax.sgd, momentum=0.999),
    "delay": optax.chain(optax.adam(1e-2), optax.scale_by_schedule(lambda k: k >= 1000)),
    "plateau": optax.chain(optax.adam(1e-2), optax.contrib.reduce_on_plateau()),
    "mixed precision": optax.adam(1e-2, mu_dtype=jnp.float32),
}


@pytest.mark.parametrize("name", UNUSUAL)
@pytest.mark.sampled(1)
def test_a_method_that_is_only_unusual_breaks_nothing(name):
    assert broken_laws(UNUSUAL[name]) == set()


def test_a_schedule_that_ends_is_no_crash():
    torch = pytest.importorskip("torch")
    cycle = functools.partial(torch.optim.lr_scheduler.OneCycleLR, max_lr=0.1, total_steps=400)
    assert broken_laws(gb.from_torch(torch.optim.SGD, lr=0.1, momentum=0.9, scheduler=cycle)) == set()


def test_a_torch_state_that_is_the_gradient_itself_is_unsafe():
    torch = pytest.importorskip("torch")

    class Uncloned(torch.optim.SGD):
        def step(self):
            for p in self.param_groups[0]["params"]:
                self.state[p].setdefault("first", p.grad)
            super().step()

    assert "the gradient of x" in finding("safe_to_donate", Uncloned).reason
