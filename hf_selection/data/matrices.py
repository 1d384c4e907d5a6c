"""Columns of vectors as matrices."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_selection.text.arrays import is_list


def require_vectors(kind: pa.DataType, name: str) -> None:
    if not is_list(kind) or not pa.types.is_primitive(kind.value_type):
        raise ValueError(f"Column {name!r} holds {kind}, not vectors. For text, pass it as `text`.")


def as_matrix(column: pa.ChunkedArray, width: int) -> np.ndarray:
    """The numbers in a column of lists as float32, `width` to a line."""
    return pc.list_flatten(column).cast(pa.float32(), safe=False).to_numpy().reshape(-1, width)


def unit(vectors: np.ndarray) -> np.ndarray:
    """The vectors at length 1. A zero vector stays."""
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    return vectors / np.maximum(lengths, 1e-12)[:, None]
