"""Splits data into a training part and a held-out part that have the same columns and read labels alike."""

import numbers
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Unpack

import numpy as np
from jaxtyping import Int

from gdbench._support.validation import Seed, validated
from gdbench.data.arrays import densified, is_sparse
from gdbench.data.cells import shown
from gdbench.data.dataset import Dataset
from gdbench.data.sources import DataOptions, load_dataset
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
    """Training and held-out data. The means and deviations that fill and scale both come from the training rows.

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
    standardize = options.pop("standardize", False)
    intercept = options.pop("intercept", False)
    first = load_dataset(source, **options)
    if isinstance(held_out, numbers.Real):
        share = float(held_out)
        if not 0 < share < 1:
            raise InputError(f"held_out={held_out!r} must be a share of the rows between 0 and 1, or other data.")
        rows = shuffled_rows(first, share, stratify, [seed, 0])
        return Split(*take(first, rows, standardize, intercept))

    second = load_dataset(held_out, **options)
    labels = first.label_set()
    if stratify:
        replace(second, labels=labels).classes()
    if is_sparse(first.X) and is_sparse(second.X):
        from scipy import sparse

        for X in (first.X, second.X):
            X.resize(X.shape[0], max(first.X.shape[1], second.X.shape[1]))
        X = sparse.vstack([first.X, second.X], format="csr")
    else:
        X = np.vstack([first.X, second.X])
    both = replace(first, X=X, y=np.concatenate([first.y, second.y]), labels=labels)
    rows = SplitRows(*np.split(np.arange(len(both.y)), [len(first.y)]))
    train, held = take(both, rows, standardize, intercept)
    return Split(train, replace(held, name=second.name, notes=second.notes))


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
        X = densified(X, dataset.name, "Centring makes sparse data dense, so leave standardize off.")
        # Subtracting a row first makes a constant column exactly zero. Subtracting its mean would leave rounding error.
        X = X - X[rows.train[0]]
        mean = X[rows.train].mean(axis=0)
        deviation = X[rows.train].std(axis=0)
        X = (X - mean) / np.where(deviation > 0, deviation, 1.0)

    def part(chosen: Int[np.ndarray, " rows"]) -> Dataset:
        rows_only = replace(dataset, X=X[chosen], y=dataset.y[chosen], labels=dataset.label_set())
        return load_dataset(rows_only, intercept=intercept)

    return part(rows.train), part(rows.held)
