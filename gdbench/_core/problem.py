"""A function to minimise, and what is declared to be true of it."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from gdbench._core.constants import CONSTANTS, Constant, Source, as_constant
from gdbench._core.data_arrays import DataArrays
from gdbench._core.lanczos import lanczos
from gdbench._core.layout import Layout
from gdbench._core.measures import HELD_OUT_COLUMNS, ZEROS
from gdbench._core.models import Models
from gdbench._core.objective import Loss, Objective, takes_key
from gdbench._core.penalty import FlatPenalty, Penalty
from gdbench._core.refills import Glimpse, glimpses
from gdbench._core.sampling import Sampler, Sampling, is_array, row_counts
from gdbench._support.keyed_cache import KeyedCache
from gdbench._support.validation import Count, NonNegative, checked
from gdbench._tracing.precision import DType, is_float, is_key
from gdbench.errors import InputError, storable

# Columns of `results.steps`, which no monitor may be named after.
_STEP_COLUMNS = "run step value gap grad_norm value_evals grad_evals passes gap_bound grad_bound x1 x2"


def _is_numbers(node: Any) -> bool:
    """Whether it is a list of numbers, or of such lists."""
    return isinstance(node, list) and all(isinstance(item, int | float) or _is_numbers(item) for item in node)


def as_float_arrays(tree: Any) -> Any:
    """A float64 copy. A list of numbers is read as one array. Raises TypeError or ValueError for any other leaf."""
    return jax.tree.map(lambda leaf: np.asarray(leaf).astype(float, casting="same_kind"), tree, is_leaf=_is_numbers)


def as_parameters(name: str, x: Any) -> Any:
    """A private float64 copy of a pytree or a model."""
    models = Models.among(x)
    try:
        copy = as_float_arrays(x if models is None else models.parameters)
    except TypeError, ValueError:
        raise InputError(f"{name} must be an array of real numbers, or a pytree of such arrays.") from None
    if not any(leaf.size for leaf in jax.tree.leaves(copy)):
        raise InputError(f"{name} is empty: it needs at least one number.")
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(copy)):
        raise InputError(f"{name} contains NaN or infinity.")
    return copy if models is None else models.with_parameters(copy)


def _check_data(what: str, data: Any) -> None:
    for place, leaf in jax.tree.leaves_with_path(data):
        if not (isinstance(leaf, float) or is_array(leaf)) or is_key(leaf):
            continue
        name = f"{what}{jax.tree_util.keystr(place)}"
        array = np.atleast_1d(leaf)
        if array.dtype.kind in "OSUM":
            raise InputError(f"{name} is a {type(leaf).__name__} that JAX cannot hold. Pass a dense array of numbers.")
        if is_float(array) and np.isnan(array).any():
            raise InputError(f"{name} has NaN at index {np.argwhere(np.isnan(array))[0].tolist()}.")


def _form_of(data: Any) -> tuple[str, list[Any]]:
    """Its structure, and the shape of one row of each of its arrays."""
    leaves, tree = jax.tree.flatten(data, is_leaf=is_array)
    return str(tree), [getattr(leaf, "shape", ())[1:] for leaf in leaves]


@dataclass(frozen=True, eq=False, repr=False)
class Problem:
    """A loss, a start, and any subset of the constants. Leave out what you do not know.

    Give a constant that you know only to a few digits as `gb.about(1.234)`.

    Args:
        loss: `loss(x)`, or `loss(x, data)` when `data` is given. One with an argument named `key` gets a fresh
            random key at each step, and `key=None` when the recorder evaluates it.
        x0: The start: any pytree, or an Equinox or Flax NNX model, whose floating arrays are the parameters.
        data: Any pytree. Its arrays and floats are traced, so problems that differ only in them compile once. It is
            not copied: as with what the loss closes over, each call of `gb.run` reads it as it then is. A call
            refuses problems that were built on one array while it was being refilled.
        penalty: A `gb.Penalty` that is added to the loss. `beta` and `mu` stay the loss's own, and `f_star` and
            `x_star` are those of the sum. A start where it is infinite is projected.
        name: By default, that of the loss.
        f_star, x_star: The minimum, and a minimiser.
        beta: A bound on the size of the Hessian's eigenvalues everywhere, or "estimate" to measure it at the start.
        mu: Strong convexity, and nothing else. 0 means convex.
        pl: A Polyak-Łojasiewicz constant: ‖g‖² ≥ 2·pl·(f − f*) everywhere.
        min_curvature: A negative lower bound on the Hessian.
        quadratic: Whether the Hessian is the same everywhere.
        noise: The standard deviation of Gaussian noise on each coordinate of the gradient that methods see.
        batch_size: Methods see the loss on this many rows of `data` at each step.
        sampling: How those are drawn: with "replacement", or from epochs that "reshuffle" all the rows.
        row_beta: A beta of the loss on each row alone, as one number or one for each row.
        convex_rows: Whether the loss on each row alone is convex.
        held_out: More data in the form of `data`. Tuning sees half of its rows, and the results give the others.
        accuracy: A function with the signature of `loss` that gives the share of rows that are classified rightly. It
            is recorded on the held-out rows.
        start: `start(seed)` gives the start for a seed. Without it every run starts at `x0`.
        value_and_grad: A faster equivalent of `jax.value_and_grad(loss)`.
        monitors: Functions with the signature of `loss`. Each becomes a column of `results.steps`.
        family, parameters: What built the problem, so that analyses can group its relatives.
        spectrum: The Hessian's eigenvalues at the minimiser, for the report.
        notes: Sentences on what was done to its data, such as which rows were dropped.

    >>> import gdbench as gb
    >>> gb.Problem(lambda x: x @ x, [1.0, 2.0], name="bowl", beta=2, mu=2, f_star=0)
    Problem('bowl', dim=2, beta=2, mu=2, f_star=0)
    """

    loss: Callable[..., Any]
    x0: Any
    _: KW_ONLY
    data: Any = None
    penalty: Penalty | None = None
    name: str = None  # type: ignore[assignment]
    beta: Any = None
    mu: float | None = None
    f_star: float | None = None
    x_star: Any = None
    pl: float | None = None
    min_curvature: float | None = None
    quadratic: bool = False
    noise: float = 0.0
    batch_size: int | None = None
    sampling: Sampling = "replacement"
    row_beta: Any = None
    convex_rows: bool = False
    held_out: Any = None
    accuracy: Callable[..., Any] | None = None
    start: Callable[[int], Any] | None = None
    value_and_grad: Callable[..., Any] | None = None
    monitors: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    family: str | None = None
    parameters: Mapping[str, Any] = field(default_factory=dict)
    spectrum: np.ndarray | None = None
    notes: tuple[str, ...] = ()
    _glimpses: list[Glimpse] = field(init=False)

    def __post_init__(self) -> None:
        put = partial(object.__setattr__, self)
        if not callable(self.loss):
            raise InputError(f"The loss must be a function, and it is {type(self.loss).__name__}.")
        name = self.name or getattr(self.loss, "__name__", "<lambda>").replace("<lambda>", "problem")
        put("name", storable(name) if isinstance(name, str) else checked("name", name, str))
        put("x0", as_parameters("x0", self.x0))
        self._apply_penalty()
        put("noise", checked("noise", self.noise, NonNegative))
        if self.x_star is not None:
            put("x_star", as_parameters("x_star", self.x_star))
            if Layout.of(self.x_star) != self.layout:
                raise InputError("x_star must have the same structure and shapes as x0.")
        if self.start is not None and self.layout.models is not None:
            self.start_at(1)  # Refuses at once a start that changes more than the parameters.
        _check_data("data", self.data)
        self._check_sampling()
        self._check_held_out()
        put("_glimpses", list(glimpses((self.data, self.held_out))))
        if isinstance(self.beta, str) and self.beta == "estimate":
            put("beta", self._estimated_beta())
        for name in CONSTANTS:
            put(name, as_constant(name, getattr(self, name)))
        taken = _STEP_COLUMNS.split() + self.held_out_columns
        if self.penalty is not None:
            taken.append(ZEROS)
        for name in self.monitors:
            if name in taken:
                raise InputError(f"A monitor cannot be named {name!r}: results.steps has that column. Rename it.")
        for name in ("mu", "pl"):
            if self.beta is not None and (getattr(self, name) or 0) > self.beta:
                raise InputError(
                    f"{name} = {getattr(self, name):g} is above beta = {self.beta:g}, which no function allows."
                )

    def _apply_penalty(self) -> None:
        if self.penalty is None:
            return
        if not isinstance(self.penalty, Penalty):
            raise InputError("penalty must be a gb.Penalty(value, prox), or one of gb.penalties.")
        if self.pl is not None:
            raise InputError("pl is about a loss with no penalty. With one, declare mu.")
        object.__setattr__(self, "x0", self.layout.unflatten(self._flat_start(self.x0)))

    def _check_sampling(self) -> None:
        checked("sampling", self.sampling, Sampling)
        if self.batch_size is not None and checked("batch_size", self.batch_size, Count) > self.rows:
            raise InputError(f"batch_size = {self.batch_size} is more than the {self.rows} rows of data.")
        if self.row_beta is not None:
            given = as_parameters("row_beta", self.row_beta)
            if not isinstance(given, np.ndarray) or given.shape not in ((), (self.rows,)) or (given < 0).any():
                raise InputError(f"row_beta must be one number or {self.rows:,}, one for each row, and not negative.")
            object.__setattr__(self, "row_beta", given)

    def _check_held_out(self) -> None:
        if self.held_out is None:
            if self.accuracy is not None:
                raise InputError("accuracy is recorded on the held-out rows, so it needs `held_out`.")
            return
        counts = row_counts(self.held_out)
        if self.data is None or len(counts) != 1 or _form_of(self.held_out) != _form_of(self.data):
            raise InputError(
                "held_out must have the form of `data`: the same arrays, each with one row per example. "
                "Only a family takes a share of the rows."
            )
        if counts.pop() < 2:
            raise InputError("held_out needs at least two rows: some for tuning, and others for the results.")
        _check_data("held_out", self.held_out)

    def __repr__(self) -> str:
        words = [repr(self.name), f"dim={self.dim}"]
        for name in CONSTANTS:
            if (value := getattr(self, name)) is not None:
                words.append(f"{name}={value:.6g}")
        return f"Problem({', '.join(words)})"

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.x0)

    @property
    def flat_penalty(self) -> FlatPenalty | None:
        return None if self.penalty is None else FlatPenalty(self.penalty, self.layout.bare)

    @property
    def dim(self) -> int:
        return self.layout.dim

    @property
    def rows(self) -> int:
        """The number of examples: the first axis that the arrays in `data` share."""
        lengths = row_counts(self.data)
        if len(lengths) != 1:
            raise InputError("batch_size needs `data` whose arrays all have one row per example.")
        return lengths.pop()

    @property
    def sampler(self) -> Sampler | None:
        """None if methods see all the data."""
        if self.batch_size is None or self.batch_size == self.rows:
            return None
        return Sampler(self.rows, self.batch_size, self.sampling)

    @cached_property
    def uses_key(self) -> bool:
        """Whether the loss draws random numbers, as dropout does."""
        models = self.layout.models
        return takes_key(self.loss, self.data is not None) or (models is not None and models.has_own_keys)

    @property
    def stochastic(self) -> bool:
        """Whether methods see anything but the true loss."""
        return self.noise > 0 or self.sampler is not None or self.uses_key

    @property
    def held_out_columns(self) -> list[str]:
        """The columns that its held-out rows add to `results.steps`."""
        names = [] if self.held_out is None else ["held_out"]
        if self.accuracy is not None:
            names.append("accuracy")
        return [column for name in names for column in (name, HELD_OUT_COLUMNS[name])]

    @property
    def sources(self) -> dict[str, Source | None]:
        """How each constant was obtained."""
        return {name: getattr(getattr(self, name), "source", None) for name in CONSTANTS}

    def constants_from(self, source: Source) -> frozenset[str]:
        """The names of the constants that were obtained in this way."""
        return frozenset(name for name, own in self.sources.items() if own == source)

    def start_at(self, seed: int) -> np.ndarray:
        """The start for a seed, as a flat vector."""
        if self.start is None:
            return self.layout.flatten(self.x0, np).astype(float)
        start = self.start(seed)
        if self.layout.models is not None:
            arrays = Models(start).carried_arrays()
            for name, of_x0 in self.layout.models.carried_arrays().items():
                if not np.array_equal(arrays.get(name, of_x0), of_x0, equal_nan=True):
                    raise InputError(
                        f"start({seed}){name} differs from x0's, and it is no parameter, so every run would get x0's. "
                        "Keep it the same for all seeds, or make a problem for each."
                    )
        return self._flat_start(start)

    def _flat_start(self, start: Any) -> np.ndarray:
        flat = self.layout.flatten(start, np).astype(float)
        return flat if self.flat_penalty is None else self.flat_penalty.projected(flat)

    def objective(self, dtype: DType = "float64", cache: KeyedCache | None = None) -> Objective:
        loss = Loss(self.loss, self.value_and_grad, self.uses_key)
        return Objective(loss, self.layout, DataArrays(self.data, dtype, cache), dtype, self.sampler)

    def _estimated_beta(self) -> Constant:
        product = partial(self.objective().hessian_product, self.start_at(0))
        largest = np.abs(lanczos(product, self.dim, steps=40).values).max()
        if not largest > 0:
            raise InputError("beta cannot be estimated: the Hessian at x0 is zero or not finite.")
        return Constant(largest, "estimated")
