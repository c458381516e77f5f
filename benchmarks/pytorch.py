"""The tuning sweep that a good PyTorch user would write: Adam on a logistic loss, stopping at the tolerance."""

import numpy as np
import torch

STEPS, TOLERANCE = 1000, 1e-8


def last_value(X, y, l2, f_star, rate, start):
    w = torch.tensor(start, requires_grad=True)
    adam = torch.optim.Adam([w], lr=rate)
    values = []
    while True:
        loss = torch.nn.functional.softplus(-y * (X @ w), threshold=40).mean() + l2 / 2 * (w @ w)
        values.append(loss.item())
        if len(values) > STEPS or values[-1] - f_star <= TOLERANCE * (values[0] - f_star):
            return values[-1]
        adam.zero_grad()
        loss.backward()
        adam.step()


def sweep(problem, rates, seeds):
    X, y, l2, _ = problem.data
    loss = (torch.tensor(np.array(X @ np.eye(problem.dim))), torch.tensor(y), l2, float(problem.f_star))
    return np.array([last_value(*loss, rate, problem.start_at(seed)) for rate, seed in zip(rates, seeds, strict=True)])
