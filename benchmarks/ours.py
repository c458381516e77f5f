"""The same workloads through gdbench, with every step checked. As a program it saves the results."""

import dataclasses
import sys
from functools import partial

import gdbench as gb
from benchmarks import lasso, training, workloads


def problems(workload, own=False):
    """`own` passes the hand-written loss, as a user would, in place of the family."""
    found = []
    for label, (family, data, dim) in workload.problems().items():
        if own:
            from benchmarks.handwritten import LOSSES

            problem = gb.Problem(LOSSES[family], workloads.start(dim, 0), data=data)
        elif family == "quadratic":
            problem = gb.families.quadratic(matrix=data)
        else:
            problem = gb.families.FAMILIES[family](data[:2], **({"l2": data[2]} if len(data) > 2 else {}))
        found.append(dataclasses.replace(problem, name=label, start=partial(workloads.start, dim)))
    return found


def run(workload, problems, out=None):
    methods = [
        dataclasses.replace(gb.as_method(f"optax.{name}", learning_rate=workload.rates), name=name)
        for name in workload.optimisers
    ]
    options = {"steps": workload.steps, "seeds": workload.seeds, "tolerance": workload.tolerance}
    return gb.run(problems, methods, measure="gradient", out=out, **options)


def train(work, out=None):
    options = {"batch_size": work.batch_size, "sampling": "reshuffle"}
    if work.loss is training.logistic:
        problem = dataclasses.replace(gb.families.logistic(work.data(), l2=workloads.L2, **options), start=work.start)
    else:
        problem = gb.Problem(work.loss, work.start(0), data=work.data(), start=work.start, **options)
    adam = gb.as_method("optax.adam", learning_rate=work.rates)
    return gb.run(problem, adam, passes=work.epochs, seeds=work.seeds, dtype=work.dtype, out=out)


def lasso_path(name, out=None):
    X, y, weights = lasso.path(name)
    problems = [gb.families.lasso((X, y), l1=weight, x0=0) for weight in weights]
    return gb.run(problems, "fista", steps=lasso.STEPS, out=out)


if __name__ == "__main__":
    name, folder = sys.argv[1:]
    if name in training.TRAININGS:
        train(training.TRAININGS[name], folder).assert_ok()
    elif name in lasso.SIZES:
        lasso_path(name, folder).assert_ok()
    else:
        run(workloads.WORKLOADS[name], problems(workloads.WORKLOADS[name]), folder).assert_ok()
