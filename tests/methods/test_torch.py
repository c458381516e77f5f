"""PyTorch's optimisers, beside a plain PyTorch loop."""

import functools
import inspect

import jax.numpy as jnp
import numpy as np
import pytest

import gdbench as gb

torch = pytest.importorskip("torch")

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((12, 3))
START = [RANDOM.standard_normal((3, 4)), RANDOM.standard_normal((4, 2))]
CLASSES = [each for each in vars(torch.optim).values() if inspect.isclass(each) and each is not torch.optim.Optimizer]


def network(weights, X, xp=jnp):
    return ((xp.tanh(X @ weights[0]) @ weights[1] - X[:, :2]) ** 2).mean()


PROBLEM = gb.Problem(network, START, data=X)


def plain_loop(build, steps, dtype=torch.float64, batches=None):
    weights = [torch.tensor(each, dtype=dtype, requires_grad=True) for each in START]
    built = build(weights)
    optimiser, scheduler = built if isinstance(built, tuple) else (built, None)
    for k in range(steps):

        def closure(rows=X if batches is None else X[batches[k]]):
            optimiser.zero_grad()
            value = network(weights, torch.tensor(rows, dtype=dtype), torch)
            value.backward()
            return value

        optimiser.step(closure)
        if scheduler is not None:
            scheduler.step()
    return np.concatenate([each.detach().numpy().ravel() for each in weights])


def solution(method, steps, problem=PROBLEM, **options):
    results = gb.run(problem, method, steps=steps, tolerance=0, **options)
    assert results.runs["steps"].item() == steps, results.runs["reason"].item()
    return np.concatenate([np.ravel(each) for each in results.solution(0)])


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("kind", CLASSES, ids=lambda kind: kind.__name__)
def test_every_optimiser_has_the_iterates_of_a_plain_loop(kind, dtype):
    if kind is torch.optim.SparseAdam:
        with pytest.raises(gb.InputError, match="needs sparse gradients"):
            gb.from_torch(kind)
        return
    # Dozens of quasi-Newton iterations would magnify the rounding of the two frameworks' gradients.
    steps, settings = (2, {"lr": 0.5, "max_iter": 2}) if kind is torch.optim.LBFGS else (8, {"lr": 0.01})
    expected = plain_loop(functools.partial(kind, **settings), steps, getattr(torch, dtype))
    # Muon orthogonalises in bfloat16, whose rounding a last digit can tip.
    tolerance = {"float64": 1e-10, "float32": 1e-3 if kind.__name__ == "Muon" else 1e-4}[dtype]
    assert solution(gb.from_torch(kind, **settings), steps, dtype=dtype) == pytest.approx(expected, abs=tolerance)


def test_a_line_search_is_not_tuned_and_pays_for_each_closure():
    method = gb.from_torch(torch.optim.LBFGS, line_search_fn="strong_wolfe", max_iter=4)
    built = []

    def build(weights):
        built.append(torch.optim.LBFGS(weights, line_search_fn="strong_wolfe", max_iter=4))
        return built[0]

    expected = plain_loop(build, 3)
    (state,) = built[0].state.values()
    assert solution(method, 3) == pytest.approx(expected, abs=1e-9)
    assert gb.run(PROBLEM, method, steps=3).runs["passes"].item() == state["func_evals"]


def with_cosine(params, lr):
    optimiser = torch.optim.Adam(params, lr=lr)
    return optimiser, torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, T_max=7)


def test_a_scheduler_steps_and_is_told_the_horizon():
    expected = plain_loop(functools.partial(with_cosine, lr=0.1), 7)
    as_setting = gb.from_torch(torch.optim.Adam, lr=0.1, scheduler=torch.optim.lr_scheduler.CosineAnnealingLR)
    assert solution(as_setting, 7) == pytest.approx(expected, abs=1e-10)
    assert solution(gb.as_method(with_cosine, lr=0.1), 7) == pytest.approx(expected, abs=1e-10)


def test_minibatches_are_those_of_every_other_method():
    problem = gb.Problem(network, START, data=X, batch_size=5, sampling="reshuffle")
    methods = [gb.from_torch(torch.optim.Adam, lr=[0.01, 0.1]), gb.as_method("optax.adam", learning_rate=[0.01, 0.1])]
    values = gb.run(problem, methods, passes=5, seeds=2).runs["value"].to_numpy()
    assert values[:4] == pytest.approx(values[4:], rel=1e-9)
    assert len(set(values[:4])) == 4


class Averaging(torch.optim.SGD):
    """Trains at z, and is evaluated at the mean of its iterates."""

    def train(self):
        for p in self.param_groups[0]["params"]:
            p.data.copy_(self.state[p].pop("z", p.data))

    def eval(self):
        for p in self.param_groups[0]["params"]:
            self.state[p]["z"] = p.data.clone()
            p.data.copy_(torch.stack(self.state[p]["path"]).mean(dim=0))

    def step(self, closure=None):
        super().step(closure)
        for p in self.param_groups[0]["params"]:
            self.state[p].setdefault("path", []).append(p.data.clone())


def test_the_iterate_is_that_of_eval_mode():
    path = [plain_loop(functools.partial(torch.optim.SGD, lr=0.1), steps) for steps in (1, 2, 3)]
    assert solution(gb.from_torch(Averaging, lr=0.1), 3) == pytest.approx(np.mean(path, axis=0), abs=1e-12)


class Jittery(torch.optim.SGD):
    def step(self):
        for p in self.param_groups[0]["params"]:
            p.data -= 0.01 * torch.rand(()) * p.grad


def test_each_run_has_its_own_seed():
    torch.manual_seed(3)
    before = torch.get_rng_state()
    values = gb.run(PROBLEM, gb.from_torch(Jittery, lr=[0.1, 0.2]), steps=3, seeds=2).runs["value"].tolist()
    assert values[0] != values[1]
    assert values[:2] == pytest.approx(values[2:], rel=1e-12)
    assert torch.equal(torch.get_rng_state(), before)


def test_by_name_weight_decay_is_off_and_lr_is_tuned_as_for_optax():
    runs = gb.run("boyd", ["torch.optim.AdamW", "optax.adamw"], steps=200).runs.query("role == 'final'")
    assert runs["learning_rate"].nunique() == runs["steps"].nunique() == 1


def test_muon_skips_a_problem_with_a_vector():
    run = gb.run("boyd", "torch.optim.Muon").runs.iloc[0]
    assert (run["status"], "every parameter to be a matrix" in run["reason"]) == ("skipped", True)


class Hutchinson(torch.optim.SGD):
    def step(self):
        parameters = self.param_groups[0]["params"]
        torch.autograd.grad([p.grad.sum() for p in parameters], parameters)


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda: gb.from_torch(Hutchinson), "needs the graph of the gradient"),
        (lambda: gb.from_torch(lambda model, lr: None), "needs a model"),
        (lambda: gb.as_method(torch.optim.SGD([torch.zeros(1)])), "Pass the class"),
        (lambda: gb.from_torch(torch.optim.Adam, learning_rate=0.1), "setting of torch.optim.Adam"),
        (lambda: gb.from_torch(torch.optim.Adam, betas=(2.0, 0.9)), "Invalid beta"),
        (lambda: gb.as_method("torch.optim.adam"), "Did you mean 'torch.optim.Adam'"),
    ],
)
def test_mistakes_are_named(attempt, words):
    with pytest.raises(gb.InputError, match=words):
        attempt()


@pytest.mark.parametrize(("share", "passes"), [(1, True), (1.001, False), (0.999, False)])
def test_sgd_is_gradient_descent_unless_its_step_is_off(share, passes, full):
    method = gb.from_torch(torch.optim.SGD, lr=gb.per_problem(lambda p: share / p.beta), claims="gd")
    # The whole of `verify` takes over a minute at Python's pace.
    results = gb.verify(method) if full else gb.run(gb.families.quadratic(dim=3, condition=1), method)
    assert results.ok == passes


def test_hooks_and_parameters_with_new_memory_are_honoured():
    def hooked(params):
        def halve(*_):
            for p in params:
                p.data = p.data / 2

        optimiser = torch.optim.SGD(params, lr=0.1)
        optimiser.register_step_post_hook(halve)
        return optimiser

    assert solution(hooked, 3) == pytest.approx(plain_loop(hooked, 3), abs=1e-12)


def test_an_optimiser_that_wants_muon_groups_gets_them():
    def only_matrices_move(params):
        return torch.optim.SGD([group | {"lr": 0.5 * group["use_muon"]} for group in params])

    problem = gb.Problem(lambda x: jnp.sum(x["w"] ** 2) + x["b"] ** 2, {"b": 1.0, "w": np.ones((1, 2))})
    assert solution(only_matrices_move, 1, problem).tolist() == [1, 0, 0]


def test_steps_that_each_cost_more_than_the_budget_can_be_tuned():
    assert gb.run("boyd", "torch.optim.LBFGS", steps=5).runs["status"][0] == "converged"


def test_a_wrapper_that_hands_on_its_arguments_is_tuned():
    def wrapper(params, base_optimizer, **kwargs):
        return base_optimizer(params, **kwargs)

    assert gb.from_torch(wrapper, base_optimizer=torch.optim.SGD).tuned
    with pytest.raises(gb.InputError, match="learning_rate"):
        gb.from_torch(wrapper, base_optimizer=torch.optim.SGD, learning_rate=0.1)
