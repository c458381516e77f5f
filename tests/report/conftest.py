import shutil

import numpy as np
import optax
import pytest

import gdbench as gb
from tests.analysis.by_hand import results, run


@pytest.fixture(scope="session")
def real():
    """Has every kind of figure: bounds, seeds, a grid, times, two dimensions and a sweep of condition numbers."""
    problems = [gb.families.quadratic(dim=8, condition=condition) for condition in (10.0, 40.0)]
    grid = gb.from_optax(optax.sgd, name="grid", learning_rate=[0.01, 0.1, 0.5])
    return gb.run([*problems, "boyd"], ["gd", grid], steps=400, seeds=2, timing=True)


@pytest.fixture(scope="session")
def hostile_names():
    return [
        "<script>window.attacked = 1</script>",
        "</script><img src=x onerror='window.attacked = 1'>",
        "=1+1",
        "a_b & 50%",
        "[red]",
        "../x",
        "\"q\" 'q' \\ $x$ #^~{|",
        "Łojasiewicz β é 中文",
        "constructor",
        "__proto__",
    ]


@pytest.fixture(scope="session")
def hostile(hostile_names):
    """Every name is a method, and the first six are problems too."""
    runs = [
        run(problem, method, 5 + 3 * i + j, settings={"note": method}, note=method)
        for i, problem in enumerate(hostile_names[:6])
        for j, method in enumerate(hostile_names)
    ]
    name = hostile_names[1]
    crash = run(name, name, [1, 2, np.nan], "error", seed=1, reason=name, checks={name: "violated"})
    return results(*runs, crash)


@pytest.fixture(scope="session")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        path = shutil.which("chromium") or shutil.which("google-chrome") or driver.chromium.executable_path
        if not shutil.which(path):
            pytest.skip("no Chromium was found")
        yield driver.chromium.launch(executable_path=path)
