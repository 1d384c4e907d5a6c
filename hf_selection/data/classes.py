"""Columns of the type `ClassLabel`, whose numbers mean nothing without their list of names."""

from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc
from datasets import ClassLabel, Dataset

from hf_selection.data.columns import with_columns
from hf_selection.data.rows import read_column


def class_names(numbers: pa.ChunkedArray, names: list[str]) -> pa.ChunkedArray:
    """Each row's class by name. -1 is no label, and becomes null."""
    return pc.take(pa.array(names, pa.string()), pc.if_else(pc.less(numbers, 0), None, numbers))


def renumbered(numbers: pa.ChunkedArray, old_names: list[str], new_names: list[str]) -> pa.ChunkedArray:
    """The same classes, by their places in another list of names."""
    places = pc.index_in(class_names(numbers, old_names), value_set=pa.array(new_names, pa.string()))
    return pc.coalesce(places.cast(pa.int64()), numbers.cast(pa.int64()))


def with_same_classes(splits: dict[str, Dataset]) -> dict[str, Dataset]:
    """The splits with one list of names for each column of classes: that of "train", and any others after it."""
    splits = dict(splits)
    for column, feature in splits["train"].features.items():
        if not isinstance(feature, ClassLabel):
            continue
        features = {name: split.features.get(column) for name, split in splits.items()}
        declared = {name: own.names for name, own in features.items() if isinstance(own, ClassLabel)}
        names = list(dict.fromkeys(chain(feature.names, *declared.values())))
        for name, own_names in declared.items():
            if own_names != names:
                numbers = renumbered(read_column(splits[name], column), own_names, names)
                splits[name] = with_columns(splits[name], {column: numbers}, features={column: ClassLabel(names=names)})
    return splits
