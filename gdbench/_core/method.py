"""An optimiser as an `init` and a `step`, with its settings and what it claims."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from gdbench._core.guarantee import Guarantee
from gdbench._core.problem import Problem
from gdbench._core.settings import Ranges, Settings, grid, resolved, tune
from gdbench.errors import InputError

Claims = str | Guarantee | Sequence[str | Guarantee]


def _no_state(*_: Any, **__: Any) -> None:
    return None


@dataclass(frozen=True, eq=False)
class Method:
    """An optimiser. `x` is the iterate that it reports, as a flat vector, and `f` is an `Oracle`.

    Args:
        init: `init(x0, f, **settings)` returns the first state, any pytree. None means no state.
        step: `step(x, state, f, **settings)` returns the next `(x, state)`.
        name: What the results call it. By default, the name of `step`.
        settings: A list is a grid. Floats are traced, so a grid of them is one batch; the rest is passed as it is.
        claims: A built-in method's name (all of its guarantees, at textbook settings), or guarantees.
        tune: The setting to tune when it has no value, such as "learning_rate".
        note: `note(problem)` gives a caveat to show beside its runs, or "".

    >>> import gdbench as gb
    >>> def descent(x, state, f, rate):
    ...     return x - rate * f.grad(x), state
    >>> gb.Method(step=descent, settings={"rate": [0.1, 0.2]})
    Method('descent')
    """

    init: Callable[..., Any] | None = None
    step: Callable[..., Any] = None  # type: ignore[assignment]
    _: KW_ONLY
    name: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)
    claims: Claims | None = ()
    tune: str | None = None
    note: Callable[[Problem], str] | None = None
    # What the method is called when it has no name. Unlike a name, it gives way if two methods share it.
    label: str = ""
    # Whether it was added to a suite, so that the report leads with it.
    featured: bool = False
    # Set by `@built_in`. It holds the function, so that a copy with another `step` is no longer built in.
    registered_step: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        if not callable(self.step):
            raise InputError("A Method needs a function `step(x, state, f)` that returns the next (x, state).")
        given = self.claims
        if given is None:
            claims: tuple[Any, ...] = ()
        elif isinstance(given, list | tuple):
            claims = tuple(given)
        else:
            claims = (given,)
        if not all(isinstance(claim, str | Guarantee) for claim in claims):
            raise InputError(f"claims = {given!r} is not valid: it should be a name or a Guarantee, or a list of them.")
        object.__setattr__(self, "claims", claims)
        object.__setattr__(self, "init", self.init or _no_state)
        object.__setattr__(self, "label", self.label or getattr(self.step, "__name__", "method").strip("<>"))
        grid(self.settings)

    def __repr__(self) -> str:
        return f"Method({self.name or self.label!r})"

    @property
    def built_in(self) -> bool:
        """Whether its step is gdbench's own, which is known never to build an iterate from x₀."""
        return self.step is self.registered_step

    @property
    def lacks_rate(self) -> bool:
        return self.tune is not None and self.tune not in self.settings

    @property
    def ranges(self) -> Ranges:
        """The settings that were given as `gb.tune`."""
        return {name: value for name, value in self.settings.items() if isinstance(value, tune)}

    @property
    def searched(self) -> tuple[str, ...]:
        """The names of the settings that tuning chooses."""
        return (str(self.tune), *self.ranges) if self.lacks_rate else tuple(self.ranges)

    @property
    def tuned(self) -> bool:
        return bool(self.searched)

    def grid(self, problem: Problem, steps: int, read: set[str]) -> list[Settings]:
        """Every combination of the settings on a problem. `read` gains the constants that they were given."""
        return grid({key: resolved(key, value, problem, steps, read) for key, value in self.settings.items()})


@dataclass(frozen=True, eq=False, repr=False)
class HostMethod(Method):
    """A method that JAX cannot trace. `step(x0, f, **settings)` yields its iterates, and `f` is a `HostOracle`.

    If it ends by itself, any text that it returns is the run's reason.
    """
