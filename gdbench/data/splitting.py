"""Splits data into a training part and a held-out part that have the same columns and read labels alike."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Unpack

import numpy as np
from jaxtyping import Int

from gdbench._support.validation import Seed, validated
from gdbench.data.arrays import NUMBER_KINDS
from gdbench.data.categories import require_categories
from gdbench.data.cells import shown
from gdbench.data.dataset import Dataset
from gdbench.data.features import as_dataset, standardized, with_intercept
from gdbench.data.joining import aligned, stacked
from gdbench.data.missing import usable_rows
from gdbench.data.sources import DataOptions, read_rows, read_source
from gdbench.errors import InputError


class Split(NamedTuple):
    """The two parts that `load_split` returns.

    Args:
        train: The rows to train on.
        held_out: The rows to evaluate on.

    Example:
        >>> from gdbench.data import load_split
        >>> split = load_split({"rows": 20, "features": 3}, 0.25, stratify=False)
        >>> len(split.train.y), len(split.held_out.y)
        (15, 5)
    """

    train: Dataset
    held_out: Dataset


class SplitRows(NamedTuple):
    train: Int[np.ndarray, " train"]
    held: Int[np.ndarray, " held"]


@validated
def load_split(source: Any, held_out: Any, *, stratify: bool, seed: Seed = 0, **options: Unpack[DataOptions]) -> Split:
    """Training and held-out data. Both are encoded, filled and scaled with what the training rows alone show.

    Args:
        source: Anything that `load_dataset` reads.
        held_out: The share of the rows of `source` to hold out, between 0 and 1, or a second source.
        stratify: Whether the target holds class labels. Each class is then split in proportion, and a second source
            is refused if it has a label that the first lacks.
        seed: Picks the rows of a share.
        options: The options of `load_dataset`, for both sources.

    Example:
        >>> from gdbench.data import load_split
        >>> split = load_split(([1.0, 3.0], ["no", "yes"]), ([5.0], ["yes"]), stratify=True, standardize=True)
        >>> split.held_out.X, split.held_out.signs()
        (array([[3.]]), array([1.]))
    """
    if isinstance(held_out, numbers.Real):
        return _split_by_share(source, held_out, stratify, seed, options)
    if isinstance(held_out, Mapping):
        raise InputError(
            "held_out cannot be generator settings: they would repeat the training rows, or label new ones by "
            "another rule. Give a share of the rows, such as 0.2."
        )
    return _split_by_source(source, held_out, stratify, options)


def _split_by_share(source: Any, share: Any, stratify: bool, seed: int, options: DataOptions) -> Split:
    if not 0 < share < 1:
        raise InputError(f"held_out={share!r} must be a share of the rows between 0 and 1, or other data.")
    loaded = read_rows(source, options)
    unencoded = Dataset(loaded.X, loaded.y, loaded.origin.short_name)
    rows = shuffled_rows(unencoded, float(share), stratify, [seed, 0])
    return _parts(as_dataset(loaded, rows.train), rows, options)


def _split_by_source(source: Any, held_out: Any, stratify: bool, options: DataOptions) -> Split:
    first = read_source(source, options)
    # The training data alone decides what is a category: in a few held-out rows, every level may well differ.
    require_categories(first)
    first, second = aligned(first, read_source(held_out, options, "held_out"))
    missing = options.get("missing", "refuse")
    first, second = usable_rows(first, missing), usable_rows(second, missing)

    both = stacked(first, second)
    rows = SplitRows(*np.split(np.arange(len(both.y)), [len(first.y)]))
    train, held = _parts(as_dataset(both, rows.train), rows, options)
    held = replace(held, name=second.origin.short_name)
    if stratify or held.y.dtype.kind not in NUMBER_KINDS:
        held.require_known_labels()
    return Split(train, held)


def _parts(dataset: Dataset, rows: SplitRows, options: DataOptions) -> Split:
    return Split(*take(dataset, rows, options.get("standardize", False), options.get("intercept", False)))


def shuffled_rows(dataset: Dataset, share: float, stratify: bool, seed: Sequence[int]) -> SplitRows:
    """Holds out a random `share` of the rows.

    When stratified, both parts have every class. The training rows then interleave the classes, so that the first
    few of them are a stratified sample too.
    """
    generator = np.random.default_rng(seed)
    groups = np.zeros(len(dataset.y), int)
    if stratify:
        groups, _ = dataset.classes()
    train, held = [], []
    places = []  # How far through its own class each training row is, from 0 to 1.
    for group in range(groups.max() + 1):
        rows = generator.permutation(np.flatnonzero(groups == group))
        if len(rows) < 2:
            what = "row"
            if stratify:
                what += f" with the label {shown(dataset.y[rows[0]])}"
            raise InputError(
                f"{dataset.name} has only one {what}, which cannot be both trained on and held out. "
                "Add rows, remove that one, or choose another target or family."
            )
        held_count = max(round(share * len(rows)), 1)
        held_count = min(held_count, len(rows) - 1)
        train_count = len(rows) - held_count
        held.append(rows[:held_count])
        train.append(rows[held_count:])
        places.append(np.arange(train_count) / train_count)
    interleaved = np.argsort(np.concatenate(places), kind="stable")
    return SplitRows(np.concatenate(train)[interleaved], np.concatenate(held))


def take(dataset: Dataset, rows: SplitRows, standardize: bool, intercept: bool) -> tuple[Dataset, Dataset]:
    """The training and held-out parts. Both are standardised with the training part's mean and deviation."""
    X = dataset.X
    if standardize:
        X = standardized(X, dataset.name, rows.train)
    if intercept:
        X = with_intercept(X)
    labels = dataset.label_set()

    def part(chosen: Int[np.ndarray, " rows"]) -> Dataset:
        return replace(dataset, X=X[chosen], y=dataset.y[chosen], labels=labels)

    return part(rows.train), part(rows.held)
