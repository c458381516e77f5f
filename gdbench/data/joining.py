"""Gives the rows of two sources the same columns, and puts those of the second below those of the first."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float

from gdbench.data.arrays import NUMBER_KINDS, Loaded, Target, is_sparse, without_unwanted
from gdbench.data.categories import stray_word
from gdbench.data.cells import is_word, listed, shown
from gdbench.errors import InputError


def aligned(train: Loaded, held: Loaded) -> tuple[Loaded, Loaded]:
    """Both sources with the same features in the same order, and with one code for each level of a text column."""
    train, held = _widened(train, held), _widened(held, train)
    train, held = without_unwanted(train), without_unwanted(held)
    held = _in_order_of(held, train)
    if held.X.shape[1] != train.X.shape[1]:
        raise InputError(
            f"{held.origin.name} has {held.X.shape[1]:,} features and {train.origin.name} has {train.X.shape[1]:,}. "
            "Held-out data needs the same columns as the training data."
        )
    return train, _coded_like(held, train)


def stacked(train: Loaded, held: Loaded) -> Loaded:
    """The rows of two `aligned` sources as one, whose labels are those of `train`."""
    if is_sparse(train.X) or is_sparse(held.X):
        from scipy import sparse

        X = sparse.vstack([sparse.csr_array(train.X), sparse.csr_array(held.X)], format="csr")
    else:
        X = np.vstack([train.X, held.X])
    y = np.concatenate([train.y, _target_like(held, train)])
    labels = np.unique(train.y) if train.labels is None else train.labels
    notes = tuple(dict.fromkeys(train.notes + held.notes))
    return train._replace(X=X, y=y, text_columns=held.text_columns, labels=labels, notes=notes)


def _widened(loaded: Loaded, other: Loaded) -> Loaded:
    """A LIBSVM file with columns of zeros for the features that only `other` has: index 0, and the last ones."""
    if loaded.first_index is None:
        return loaded
    from scipy.sparse import csr_array

    other_first = loaded.first_index if other.first_index is None else other.first_index
    first = min(loaded.first_index, other_first)
    end = max(loaded.first_index + loaded.X.shape[1], other_first + other.X.shape[1])
    X = loaded.X
    indices = X.indices + (loaded.first_index - first)
    X = csr_array((X.data, indices, X.indptr), shape=(X.shape[0], end - first))
    origin = replace(loaded.origin, feature=lambda column: f"feature {column + first}")
    return loaded._replace(X=X, origin=origin)


def _in_order_of(held: Loaded, train: Loaded) -> Loaded:
    """Matches the columns by name, if both sources have names."""
    if not (held.names and train.names) or held.names == train.names:
        return held
    unshared = sorted(set(held.names) ^ set(train.names))
    if unshared:
        raise InputError(
            f"{train.origin.name} and {held.origin.name} need the same feature columns, but only one of them has "
            f"{listed(unshared)}. Name the columns alike, and name the target with target=."
        )
    if max(len(held.names), len(train.names)) > len(set(train.names)):
        raise InputError(f"{held.origin.name}: some columns share a name, so they must be in the training order.")
    return held.with_features([held.names.index(name) for name in train.names])


def _coded_like(held: Loaded, train: Loaded) -> Loaded:
    """Gives text the codes that it has in `train`. Levels that `train` lacks get the codes after those."""
    if not (held.text_columns or train.text_columns):
        return held
    if is_sparse(held.X) or is_sparse(train.X):
        raise InputError(f"Only one of {train.origin.name} and {held.origin.name} has text columns.")
    for feature in sorted(held.text_columns.keys() - train.text_columns.keys()):
        if any(map(is_word, held.text_columns[feature].levels)):
            raise stray_word(held, feature)
        raise _kinds_differ(held, train, feature)

    X = held.X.copy()
    text_columns = {}
    for feature, column in train.text_columns.items():
        present = ~np.isnan(X[:, feature])
        values, value_of_row = np.unique(X[present, feature], return_inverse=True)
        held_levels = _levels_of(values, held, feature)
        unseen = sorted(set(held_levels) - set(column.levels))
        if unseen and feature not in held.text_columns:
            raise _kinds_differ(held, train, feature)
        levels = column.levels + unseen
        code_of = {level: code for code, level in enumerate(levels)}
        X[present, feature] = np.array([code_of[level] for level in held_levels])[value_of_row]
        text_columns[feature] = column._replace(levels=levels)
    return held._replace(X=X, text_columns=text_columns)


def _levels_of(values: Float[np.ndarray, " values"], held: Loaded, feature: int) -> list[str]:
    """The text behind a column's values. A column was read as numbers if all the levels in it are numerals."""
    if feature in held.text_columns:
        return [held.text_columns[feature].levels[int(code)] for code in values]
    return [shown(value) for value in values]


def _kinds_differ(held: Loaded, train: Loaded, feature: int) -> InputError:
    return InputError(
        f"{train.origin.feature(feature)} holds categories in one of {train.origin.name} and {held.origin.name}, "
        "and numbers in the other. Write it alike in both, or leave it out with drop=."
    )


def _target_like(held: Loaded, train: Loaded) -> Target:
    """The held-out target as text if the training target is text, and as numbers otherwise."""
    held_is_numeric = held.y.dtype.kind in NUMBER_KINDS
    train_is_numeric = train.y.dtype.kind in NUMBER_KINDS
    if held_is_numeric == train_is_numeric:
        return held.y
    if held_is_numeric:
        return np.array([shown(label) for label in held.y])
    words = [label for label in np.unique(held.y) if is_word(label)]
    raise InputError(
        f"{held.origin.name} has labels that the training data lacks: {listed(words)}. "
        f"The target of {train.origin.name} holds numbers."
    )
