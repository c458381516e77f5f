"""The usual learning-rate schedules by name, for any framework. Each spans the run's horizon."""

from typing import Annotated, Any

from pydantic import Field

from gdbench._core.settings import Settings, grid, per_problem, tune
from gdbench._support.validation import checked
from gdbench.errors import InputError, unknown

DECAYING = ("cosine", "linear", "warmup_cosine")
NAMES = ("constant", *DECAYING)
# The share of the horizon that a warm-up takes, unless the setting `warmup` says otherwise.
_WARMUP = 0.1


def split(settings: Settings, own_names: Any) -> tuple[Settings, Settings]:
    """The optimiser's settings, and its schedule's with their defaults. It may have one of their names as its own."""
    if "schedule" not in settings or "schedule" in own_names:
        return settings, {}
    ours: Settings = {key: settings[key] for key in ("schedule", "warmup") if key in settings and key not in own_names}
    points = grid(ours)
    for point in points:
        if point["schedule"] not in NAMES:
            raise unknown("schedule", str(point["schedule"]), NAMES)
        warmup = point.get("warmup", 0)
        for share in (warmup.low, warmup.high) if isinstance(warmup, tune) else (warmup,):
            if not isinstance(share, per_problem):
                checked("warmup", share, Annotated[float, Field(ge=0, lt=1)])
    has_warmup = any(point["schedule"] == "warmup_cosine" for point in points)
    if "warmup" in ours and not has_warmup:
        raise InputError('warmup needs schedule = "warmup_cosine".')
    theirs = {key: value for key, value in settings.items() if key not in ours}
    return theirs, {"warmup": _WARMUP} | ours if has_warmup and "warmup" not in own_names else ours


def share_of_rate(schedule: str, k: Any, horizon: Any, xp: Any, warmup: Any = _WARMUP) -> Any:
    """What multiplies the rate at step k. `xp` is NumPy or its counterpart in JAX."""
    if schedule == "constant":
        return 1.0
    rise = xp.floor(warmup * horizon) if schedule == "warmup_cosine" else 0
    fallen = xp.clip((k - rise) / (horizon - rise), 0, 1)
    if schedule == "linear":
        return 1 - fallen
    return xp.where(k < rise, k / xp.maximum(rise, 1), (1 + xp.cos(xp.pi * fallen)) / 2)
