"""The loop that drives a PyTorch optimiser with gradients from JAX."""

import copy
import inspect
import math
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, Protocol

import jax
import numpy as np

from gdbench._core.host_oracle import HostOracle, Vector
from gdbench._core.oracle import Skip
from gdbench._core.settings import Settings
from gdbench._support.signatures import signature
from gdbench.methods.base import CLAIMS_ABOUT_X
from gdbench.methods.schedules import share_of_rate

Shapes = Sequence[tuple[int, ...]]

# What schedulers call the number of steps that are planned.
_HORIZON_NAMES = ("T_max", "total_steps", "steps", "horizon")


class Loss(Protocol):
    def grad(self, x: Vector) -> Vector: ...

    def value(self, x: Vector) -> Any: ...

    def value_and_grad(self, x: Vector) -> tuple[Any, Vector]: ...


class Optimisation:
    """An optimiser on its own parameters, which have these shapes, and any scheduler.

    Attributes:
        with_closure: Whether `step` gets one.
        next_point: The parameters in training mode.
        point, gradient: Where the last step first took the gradient, and that gradient.
    """

    def __init__(
        self, factory: Callable[..., Any], settings: Settings, x0: Vector, shapes: Shapes, horizon: int
    ) -> None:
        import torch

        self._torch = torch
        ends = np.cumsum([0, *map(math.prod, shapes)]).tolist()
        self._leaves = [(slice(*span), shape) for span, shape in zip(pairwise(ends), shapes, strict=True)]
        self._memory = x0.copy()
        self.parameters = [torch.nn.Parameter(leaf) for leaf in self._as_tensors(self._memory)]
        self._places = self._current_places()
        settings = dict(settings)
        make_scheduler = settings.pop("scheduler", None)
        wants_closure = settings.pop("closure", False)
        built = factory(self.parameters, **settings)
        self._optimiser, self._scheduler = built if isinstance(built, tuple) else (built, None)
        if not callable(getattr(self._optimiser, "step", None)):
            raise TypeError(f"it must return an optimiser, and it returned {type(built).__name__}")
        if make_scheduler is not None:
            self._scheduler = make_scheduler(self._optimiser, **_horizon_argument(make_scheduler, horizon))
        self._reads_loss = isinstance(self._scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau)
        self._has_modes = all(callable(getattr(self._optimiser, mode, None)) for mode in ("train", "eval"))
        if self._has_modes:
            self._optimiser.train()
        closure = signature(self._optimiser.step).parameters.get("closure")
        self.with_closure = wants_closure or (closure is not None and closure.default is closure.empty)
        self._step = _unprofiled_step(self._optimiser)
        _settle_implementation(self._optimiser)
        self.next_point = self._flat()
        self.point = x0
        self.gradient = np.zeros_like(x0)

    def _as_tensor(self, array: np.ndarray) -> Any:
        """With the same memory. PyTorch does not know NumPy's extension for bfloat16, so that goes as its bits."""
        if array.itemsize == 2:
            return self._torch.from_numpy(array.view(np.int16)).view(self._torch.bfloat16)
        return self._torch.from_numpy(array)

    def _as_tensors(self, vector: Vector) -> list[Any]:
        return [self._as_tensor(vector[span].reshape(shape)) for span, shape in self._leaves]

    def _current_places(self) -> list[tuple[int, bool]]:
        return [(parameter.data_ptr(), parameter.is_contiguous()) for parameter in self.parameters]

    def _flat(self) -> Vector:
        """The parameters are views of one vector, unless the optimiser has given them other memory."""
        if self._current_places() == self._places:
            return self._memory.copy()
        leaves = [parameter.detach().double().numpy().ravel() for parameter in self.parameters]
        return np.concatenate(leaves).astype(self._memory.dtype)

    def _set_gradient(self, gradient: Vector) -> None:
        fresh = gradient.copy()  # An optimiser may keep the last step's.
        for parameter, (span, shape) in zip(self.parameters, self._leaves, strict=True):
            parameter.grad = self._as_tensor(fresh[span].reshape(shape))

    def step(self, f: Loss) -> Vector:
        """The next iterate. Gradients are set first, as by `backward()`, and a closure computes them anew."""
        self.point = self.next_point
        if self.with_closure or self._reads_loss:
            value, self.gradient = f.value_and_grad(self.point)
        else:
            self.gradient = f.grad(self.point)
        self._set_gradient(self.gradient)
        if self.with_closure:
            self._step(self._closure(f, value))
        else:
            self._step()
        if self._reads_loss:
            self._scheduler.step(float(value))
        elif self._scheduler is not None:
            self._scheduler.step()
        return self._iterate()

    def state_tensors(self) -> Iterator[tuple[str, Any]]:
        """Each with its key, such as "['exp_avg']"."""
        for state in self._optimiser.state.values():
            for key, value in state.items() if isinstance(state, dict) else ():
                for leaf in filter(self._torch.is_tensor, jax.tree.leaves(value)):
                    yield f"[{key!r}]", leaf

    @property
    def has_ended(self) -> bool:
        """Whether its schedule has, as that of `OneCycleLR` does."""
        return getattr(self._scheduler, "last_epoch", 0) >= getattr(self._scheduler, "total_steps", math.inf)

    def saved(self) -> list[Any]:
        """A copy of what a checkpoint would hold."""
        return copy.deepcopy([part.state_dict() for part in (self._optimiser, self._scheduler) if part is not None])

    def restore(self, saved: list[Any]) -> None:
        for part, state in zip((self._optimiser, self._scheduler), saved, strict=False):
            part.load_state_dict(state)

    def _closure(self, f: Loss, first_value: Any) -> Callable[[], Any]:
        """Its first call is free if the parameters have not moved, since that evaluation has been paid for."""
        is_first = True

        def closure() -> Any:
            nonlocal is_first
            x = self._flat()
            if is_first and np.array_equal(x, self.point):
                value, gradient = first_value, self.gradient
            else:
                value, gradient = f.value_and_grad(x)
            is_first = False
            self._set_gradient(gradient)
            return self._as_tensor(np.array(value))

        return closure

    def _iterate(self) -> Vector:
        """The parameters in `eval()` mode. Going there and back rounds them, so they are then put back as they were."""
        self.next_point = self._flat()
        if not self._has_modes:
            return self.next_point
        for_training = self._as_tensors(self.next_point)
        self._optimiser.eval()
        iterate = self._flat()
        self._optimiser.train()
        for parameter, leaf in zip(self.parameters, for_training, strict=True):
            parameter.data.copy_(leaf)
        return iterate


def _unprofiled_step(optimiser: Any) -> Callable[..., Any]:
    """`optimiser.step`. PyTorch wraps it for its profiler and for hooks, which can be a third of its time.

    So the wrapper is left out if there is no hook, and nothing else has wrapped the step in turn.
    """
    from torch.optim import optimizer as module

    step = optimiser.step
    wrapper = module.Optimizer.profile_hook_step(step)
    is_outermost = getattr(step, "__code__", None) is wrapper.__code__
    hooks = []
    for when in ("pre", "post"):
        hooks.append(getattr(optimiser, f"_optimizer_step_{when}_hooks", True))
        hooks.append(getattr(module, f"_global_optimizer_{when}_hooks", True))
    if any(hooks) or not is_outermost or getattr(step, "__self__", None) is not optimiser:
        return step
    return partial(step.__wrapped__, optimiser)


def _settle_implementation(optimiser: Any) -> None:
    """PyTorch's own optimisers work out at each step that `foreach` is off on a CPU, unless they are told."""
    if type(optimiser).__module__.startswith("torch.optim"):
        for group in optimiser.param_groups:
            if group.get("foreach", False) is None:
                group["foreach"] = False


@dataclass(frozen=True)
class InMuonGroups:
    """Builds an optimiser that wants its parameters in groups, marked with `use_muon` if they are matrices."""

    factory: Callable[..., Any]

    def __call__(self, parameters: list[Any], **settings: Any) -> Any:
        groups = []
        for is_matrix in (True, False):
            members = [parameter for parameter in parameters if (parameter.ndim >= 2) == is_matrix]
            if members:
                groups.append({"params": members, "use_muon": is_matrix})
        return self.factory(groups, **settings)


def _named_scheduler(schedule: Settings, optimiser: Any, horizon: int) -> Any:
    from torch.optim.lr_scheduler import LambdaLR

    return LambdaLR(optimiser, lambda k: float(share_of_rate(k=k, horizon=horizon, xp=np, **schedule)))


def _horizon_argument(make_scheduler: Callable[..., Any], horizon: int) -> Settings:
    parameters = signature(make_scheduler).parameters
    if getattr(make_scheduler, "keywords", {}).get("epochs"):  # OneCycleLR then works out its own.
        return {}
    for name in _HORIZON_NAMES:
        if name in parameters and parameters[name].default in (inspect.Parameter.empty, None):
            return {name: horizon}
    return {}


@dataclass(frozen=True)
class Iterates:
    """`needs_closure` is for an optimiser whose signature does not say so. With `only_matrices` it takes no others."""

    factory: Callable[..., Any]
    needs_closure: bool = False
    only_matrices: str = ""
    # The settings that are those of a schedule by name.
    schedule_keys: tuple[str, ...] = ()

    def begin(self, x0: Vector, settings: Settings, shapes: Shapes, horizon: int) -> Optimisation:
        if self.only_matrices and any(len(shape) != 2 for shape in shapes):
            raise Skip(f"needs every parameter to be a matrix ({self.only_matrices})")
        if self.schedule_keys:
            schedule = {key: settings[key] for key in self.schedule_keys}
            settings = {key: value for key, value in settings.items() if key not in schedule}
            settings["scheduler"] = partial(_named_scheduler, schedule)
        optimisation = Optimisation(self.factory, settings, x0, shapes, horizon)
        optimisation.with_closure |= self.needs_closure
        return optimisation

    def __call__(self, x0: Vector, f: HostOracle, **settings: Any) -> Generator[Vector, None, str]:
        optimisation = self.begin(x0, settings, f.layout.shapes, f.horizon)
        reports_nesterovs_x = f.claims & CLAIMS_ABOUT_X and f.has("smooth")
        while not optimisation.has_ended:
            iterate = optimisation.step(f)
            if reports_nesterovs_x:
                iterate = optimisation.point - optimisation.gradient / f.beta
            yield iterate
        return "its schedule has ended"
