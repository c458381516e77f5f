"""No false pass: a method that is grossly wrong is caught, however the loss is written. It mirrors the stress grid.

The default is a sample of the grid. `--full` (nox -s stress) runs all of it.
"""

import itertools

import pytest

import gdbench as gb
from tests.checks.written_losses import LOSSES

CASES = list(itertools.product(LOSSES, ("float64", "float32")))


def scaled(factor, name):
    return gb.Method(step=lambda x, state, f: (x - factor * f.grad(x) / f.beta, state), claims="gd", name=name)


WRONG = [scaled(-1, "uphill"), scaled(0.5, "half a step"), scaled(0, "standing still")]


@pytest.mark.parametrize(("name", "dtype"), CASES)
@pytest.mark.sampled(6)
def test_no_wrong_method_is_ok_converged_or_solved(name, dtype):
    results = gb.run(LOSSES[name](), WRONG, steps=20, dtype=dtype)
    blames = results.violations.groupby("method")["blame"].agg(set).to_dict()
    assert blames == {method.name: {"method"} for method in WRONG}
    assert results.runs["status"].tolist() == ["diverged", "budget", "budget"]
    assert not gb.analysis.chosen_settings(results)["solved"].any()
