from functools import partial
from typing import ClassVar

import jax
import numpy as np
import optax
from benchopt import BaseSolver
from benchopt.stopping_criterion import NoCriterion

from benchmarks.workloads import WORKLOADS, start

jax.config.update("jax_enable_x64", True)
WORK = WORKLOADS["many_small"]


@partial(jax.jit, static_argnums=0)
def step(name, rate, A, x, state):
    updates, state = getattr(optax, name)(rate).update(jax.grad(lambda x: x @ A @ x / 2)(x), state)
    return x + updates, state


class Solver(BaseSolver):
    name = "stepped"
    parameters: ClassVar = {"optimiser": WORK.optimisers, "rate": WORK.rates.tolist(), "start": list(range(WORK.seeds))}
    stopping_criterion = NoCriterion(strategy="callback")

    def set_objective(self, A):
        self.A = jax.device_put(A)

    def get_next(self, done):
        return done + 1

    def run(self, callback):
        self.x = jax.device_put(start(len(self.A), self.start))
        state = getattr(optax, self.optimiser)(self.rate).init(self.x)
        while callback():
            self.x, state = step(self.optimiser, self.rate, self.A, self.x, state)

    def get_result(self):
        return {"x": np.asarray(self.x)}
