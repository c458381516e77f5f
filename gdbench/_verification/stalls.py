"""Describes what a run that has not converged is doing."""

import numpy as np
import pandas as pd
from jaxtyping import Float

from gdbench._verification.instances import LONG_HORIZON

_LONGEST_CYCLE = 8


def behaviour_of(curve: pd.DataFrame, reason: str) -> str:
    """What a run that has not converged is doing, or "" if it is only slow."""
    gaps = curve["gap"].to_numpy()
    stopped_early = len(gaps) <= LONG_HORIZON
    if stopped_early:
        return reason
    quarter = LONG_HORIZON // 4
    last_quarter = gaps[-quarter:]
    quarter_before = gaps[-2 * quarter : -quarter]
    is_still_falling = last_quarter.min() < 0.9 * quarter_before.min()
    if is_still_falling:
        return reason
    if "x1" in curve and curve["x1"].notna().all():
        cycle = _final_cycle(curve["x1"].to_numpy())
        if cycle:
            points = ", ".join(f"{point:.6g}" for point in cycle)
            return f"it cycles through x = {points}"
    return reason or f"the gap stays at {gaps[-1] / gaps[0]:.2g} of its start"


def _final_cycle(x: Float[np.ndarray, " steps"]) -> list[float]:
    """The shortest cycle in which the iterates end, or an empty list. Standing still is no cycle."""
    if np.isclose(x[-1], x[-2]):
        return []
    for period in range(2, _LONGEST_CYCLE + 1):
        last_lap = x[-period:]
        lap_before = x[-2 * period : -period]
        if np.allclose(last_lap, lap_before, rtol=1e-9):
            return last_lap.tolist()
    return []
