"""Data sets and matrices from files, arrays and a seeded generator. Nothing here imports JAX."""

from gdbench.data.dataset import Dataset
from gdbench.data.matrix import load_matrix
from gdbench.data.sources import BUNDLED, DataOptions, load_dataset
from gdbench.data.splitting import Split, load_split

__all__ = ["BUNDLED", "DataOptions", "Dataset", "Split", "load_dataset", "load_matrix", "load_split"]
