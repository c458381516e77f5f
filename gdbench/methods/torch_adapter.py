"""Makes a `Method` of a PyTorch optimiser: checks its settings, and tries it to see what it needs."""

import dataclasses
import functools
import inspect
import math
import threading
import warnings
from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np

from gdbench._core.host_oracle import Vector
from gdbench._core.method import Claims, HostMethod, Method
from gdbench._core.settings import Settings, grid, per_problem
from gdbench._support.extras import extra
from gdbench._support.randomness import TURNS, RandomStream
from gdbench._support.signatures import signature
from gdbench.errors import InputError, one_line, unknown
from gdbench.methods import schedules
from gdbench.methods.settings import (
    Parameters,
    checked_settings,
    free_rate,
    label_of,
    not_tuned_note,
    parameters_after,
    refuse_missing,
    without_partial,
)
from gdbench.methods.torch_steps import InMuonGroups, Iterates, Shapes

_NETWORK: Shapes = [(8, 4), (4,)]
_MATRICES: Shapes = [(8, 4), (4, 4)]
_TRIAL_STEPS = 12
_TRIAL_HORIZON = 1000
_TRIAL_RATE = 1e-3
# Words in an error that show what an optimiser lacks.
_NEEDS = {
    "the graph of the gradient, to differentiate it again": ("create_graph", "require grad", "grad_fn"),
    "a model": ("named_parameters", "named_modules", "'parameters'", "'modules'"),
    "sparse gradients": ("dense gradients",),
}
_MODEL_ARGUMENTS = ("model", "module")


def from_torch(optimizer: Any, /, *, name: str = "", claims: Claims | None = None, **settings: Any) -> Method:
    """A `Method` from a PyTorch optimiser. It gets the problem's parameters as tensors, and gradients from JAX.

    One that is given no `lr` is tuned, unless it has a line search.

    Args:
        optimizer: A class such as `torch.optim.Adam`, or a function of the parameters that returns an optimiser, or
            returns one and its scheduler.
        name: Replaces the name under which its runs are reported.
        claims: A built-in method's name, to claim all of its guarantees, or a list of guarantees.
        **settings: Its arguments. A list is a grid. `scheduler` is a function from the optimiser to its scheduler,
            which steps after each step. Any argument `T_max`, `total_steps` or `steps` of that gets the horizon.
            `closure=True` passes a closure to an optimiser that would also step without one.
    """
    torch = extra("torch")
    if isinstance(optimizer, torch.optim.Optimizer):
        kind = type(optimizer).__name__
        raise InputError(f"This {kind} is bound to its own parameters. Pass the class, with its arguments as settings.")
    if not callable(optimizer):
        raise InputError(f"{optimizer!r} is neither a PyTorch optimiser's class nor a function that returns one.")
    label = label_of(optimizer)
    if getattr(torch.optim, label, None) is without_partial(optimizer):
        label = f"torch.optim.{label}"
    if next(iter(signature(optimizer).parameters), None) in _MODEL_ARGUMENTS:
        raise InputError(f"{label} cannot be run: it needs a model, and gets only parameters and their gradients.")

    parameters = _parameters(optimizer)
    ours = {key: settings.pop(key) for key in ("scheduler", "closure") if key in settings}
    settings, schedule = schedules.split(settings, parameters)
    if schedule and "scheduler" in ours:
        raise InputError("schedule and scheduler contradict each other. Give only one of them.")
    settings = checked_settings(settings, parameters, label) | ours
    rate = free_rate(optimizer, parameters)
    stand_ins = {rate: _TRIAL_RATE} if rate else {}
    refuse_missing(stand_ins | settings, parameters, label)
    first = grid(stand_ins | settings)[0]
    iterates = _tried(optimizer, label, first, stand_ins)

    note = None
    if not (rate or settings or isinstance(optimizer, functools.partial)):
        note = not_tuned_note
    if first.get("line_search_fn", getattr(optimizer, "keywords", {}).get("line_search_fn")):
        rate = None
    iterates = dataclasses.replace(iterates, schedule_keys=tuple(schedule))
    settings = settings | schedule
    return HostMethod(step=iterates, name=name, settings=settings, claims=claims, tune=rate, note=note, label=label)


def by_name(class_name: str, /, **settings: Any) -> Method:
    """An optimiser of `torch.optim` with weight decay off, so that it minimises the problem that it is given."""
    optim = extra("torch").optim
    classes = {key: value for key, value in vars(optim).items() if inspect.isclass(value) and key != "Optimizer"}
    if class_name not in classes:
        raise unknown("method", f"torch.optim.{class_name}", [f"torch.optim.{key}" for key in classes])
    decay = signature(classes[class_name]).parameters.get("weight_decay")
    defaults: Settings = {"weight_decay": 0} if decay is not None and decay.default else {}
    return from_torch(classes[class_name], **defaults | settings)


def _parameters(optimizer: Callable[..., Any]) -> Parameters:
    """Its settings. A subclass that passes `**kwargs` on also has those of its bases."""
    parameters = dict(parameters_after(optimizer, 1))
    for base in getattr(without_partial(optimizer), "__mro__", ())[1:]:
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            break
        for key, parameter in parameters_after(base.__init__, 2).items():
            if parameter.default is not parameter.empty:
                parameters.setdefault(key, parameter)
    # A wrapper such as SAM hands its other arguments to an optimiser that it is given.
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    if takes_any and any("optim" in key for key in parameters):
        parameters.setdefault("lr", inspect.Parameter("lr", inspect.Parameter.KEYWORD_ONLY, default=None))
    return parameters


class _Bowl:
    """A loss to try an optimiser on."""

    def value(self, x: Vector) -> np.floating:
        return x @ x / 2

    def grad(self, x: Vector) -> Vector:
        return x.copy()

    def value_and_grad(self, x: Vector) -> tuple[np.floating, Vector]:
        return self.value(x), self.grad(x)


def _failure(iterates: Iterates, settings: Settings, shapes: Shapes, dtype: type) -> Exception | None:
    """What a few steps raise, if anything."""
    x0: Vector = np.random.default_rng(0).standard_normal(sum(map(math.prod, shapes))).astype(dtype)
    try:
        with TURNS.taken(threading.Event()), RandomStream(0).in_use(), warnings.catch_warnings(action="ignore"):
            optimisation = iterates.begin(x0, settings, shapes, _TRIAL_HORIZON)
            for _ in range(_TRIAL_STEPS):
                if not optimisation.has_ended:
                    optimisation.step(_Bowl())
    except Exception as error:
        return error
    return None


def _tried(optimizer: Callable[..., Any], label: str, first: Settings, stand_ins: Settings) -> Iterates:
    """The first way to drive the optimiser that works. One that lacks something, or has a bad setting, is refused."""
    # A `per_problem` rule has no value until there is a problem.
    settings = stand_ins | {key: value for key, value in first.items() if not isinstance(value, per_problem)}
    errors: list[Exception] = []
    factories: list[Callable[..., Any]] = [optimizer, InMuonGroups(optimizer)]
    ways = product((_NETWORK, _MATRICES), factories, (np.float64, np.float32), (False, True))
    for shapes, factory, dtype, needs_closure in ways:
        iterates = Iterates(factory, needs_closure)
        error = _failure(iterates, settings, shapes, dtype)
        if error is None and shapes is _MATRICES:
            return dataclasses.replace(iterates, only_matrices=one_line(errors[0]))
        if error is None:
            return iterates
        errors.append(error)
    error = errors[1] if "closure" in str(errors[0]).lower() else errors[0]
    for need, signs in _NEEDS.items():
        if any(sign in str(error) for sign in signs):
            raise InputError(
                f"{label} cannot be run: it needs {need}, and gets only parameters and their gradients "
                f"({one_line(error)})."
            ) from error
    if len(settings) == len(first):
        raise InputError(f"{label} cannot be run: {one_line(error)}") from error
    return Iterates(optimizer)  # A missing value may be what it objects to, and its runs will say if not.
