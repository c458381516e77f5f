"""The `many_small` workload as a benchopt benchmark."""

import numpy as np
from benchopt import BaseObjective


class Objective(BaseObjective):
    name = "quadratic"

    def set_data(self, A):
        self.A = A

    def get_objective(self):
        return {"A": self.A}

    def evaluate_result(self, x):
        gradient = self.A @ x
        return {"value": x @ gradient / 2, "grad_norm": np.linalg.norm(gradient)}

    def get_one_result(self):
        return {"x": np.zeros(len(self.A))}
