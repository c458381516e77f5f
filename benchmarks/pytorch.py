"""The tuning sweep that a good PyTorch user would write: Adam on a logistic loss, stopping at the tolerance."""

import sys
from pathlib import Path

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


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    work = np.load(folder / "work.npz")
    problem = (torch.tensor(work["X"]), torch.tensor(work["y"]), work["l2"].item(), work["f_star"].item())
    runs = zip(work["rates"].tolist(), work["starts"], strict=True)
    np.save(folder / "values.npy", [last_value(*problem, rate, start) for rate, start in runs])
