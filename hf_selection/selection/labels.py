"""Labels as class numbers."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import ClassLabel, Dataset

from hf_selection.core.columns import with_columns
from hf_selection.core.rows import read_column

CLASS = "hf_selection_class"


def numbered(splits: Sequence[Dataset], label: str) -> tuple[list[Dataset], int]:
    """The splits with the column `CLASS`, from 0, and -1 where the label is missing; and the number of classes.

    Labels read from a file are text, so "1", "1.0" and " 1" are one class when all labels are numbers.
    """
    columns = [read_column(split, label) for split in splits]
    if any(pa.types.is_nested(column.type) for column in columns):
        raise ValueError(
            f"Column {label!r} holds lists. The command takes one class a row; for several, use ForgettingCallback."
        )
    encoded = [column.cast(pa.large_string()).combine_chunks().fill_null("").dictionary_encode() for column in columns]
    names: dict[str, Any] = {
        name: name.strip() for column in encoded for name in column.dictionary.to_pylist() if name.strip()
    }
    with contextlib.suppress(ValueError):
        names = {name: number for name, text in names.items() if not math.isnan(number := float(text))}
    if any(isinstance(value, float) and value % 1 > 0 for value in names.values()):
        raise ValueError(f"Column {label!r} holds fractions, not classes. Bin the values first.")
    if isinstance(splits[0].features[label], ClassLabel):  # which marks an unlabelled row with -1
        names.pop("-1", None)
    numbers = {value: number for number, value in enumerate(sorted(set(names.values())))}
    results = []
    for split, column in zip(splits, encoded):
        table = np.array([numbers.get(names.get(name), -1) for name in column.dictionary.to_pylist()], np.int64)
        results.append(with_columns(split, {CLASS: table[column.indices.to_numpy()]}))
    return results, len(numbers)
