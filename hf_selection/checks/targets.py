"""A column of labels as class numbers, and class numbers as a column of the same type again."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets import ClassLabel, Dataset, Features
from datasets.features.features import FeatureType
from datasets.table import InMemoryTable

from hf_selection.data.arguments import quoted
from hf_selection.data.labels import MISSING, encode_labels, require_single_labels
from hf_selection.data.rows import read_column, read_numbers
from hf_selection.text.arrays import Column

_NAME = "label"


class ClassTargets:
    """One class a row.

    Attributes:
        names: Of the classes, which are those that any split has or declares.
    """

    def __init__(self, splits: Sequence[Dataset], label: str, missing: Collection[object] = ()) -> None:
        self.label = label
        self._missing = missing
        self._columns = [_single(*self._values_and_feature(split, label)) for split in splits]
        for feature in list(filter(None, map(_declared, self._columns))):
            self._columns.append(_single(pa.array(range(len(feature.names)), pa.int64()), feature))
        self._encoded = encode_labels(self._columns, _NAME, missing)
        require_single_labels(self._encoded[0], label, "For tags, `text=` must name a column with a word for each.")
        self.names = self._encoded[0].names

    def offsets(self, split: Dataset) -> np.ndarray:
        """Where each row's items start, and where the last row's end."""
        return np.arange(len(split) + 1)

    def read(self, split: Dataset, name: str) -> np.ndarray:
        """Each item's class by a column: the labels themselves, verdicts or suggestions.

        Raises:
            ValueError: The column names a class that the labels lack.
        """
        values, feature = self._values_and_feature(split, name)
        if pa.types.is_floating(values.type):  # as pandas makes whole numbers among which some are missing
            values = pc.if_else(pc.is_nan(values), None, values)
            values = values.cast(pa.int64()) if _declared(self._columns[0]) else values
        labels = encode_labels([*self._columns, _single(values, feature)], _NAME, self._missing)[-1]
        places = {known: place for place, known in enumerate(self.names)}
        unknown = [one for one, count in zip(labels.names, labels.counts()) if count and one not in places]
        if unknown:
            raise ValueError(
                f"Column {name!r} holds {quoted(unknown, 5)}, but the classes are {quoted(self.names)}. It must hold "
                f"labels, and null where there is none. To add a class, make {self.label!r} a ClassLabel that names it."
            )
        return np.array([*(places.get(one, MISSING) for one in labels.names), MISSING])[labels.classes]

    def errors(self, split: Dataset) -> np.ndarray:
        """Each item's chance of a wrong label, as the check wrote it, or NaN."""
        return read_numbers(split, "label_error")

    def write(self, split: Dataset, classes: np.ndarray, verified: str | None = None) -> Column:
        """A column like the split's labels, with these classes. A label that has its class stays as it is spelled.

        Args:
            verified: The column of verdicts, for what they say besides a class.
        """
        own, feature = self._values_and_feature(split, self.label)
        is_changed = (classes != MISSING) & (classes != ClassTargets.read(self, split, self.label))
        spellings = self._spellings(own.type, feature)
        new = spellings.take(pa.array(classes, mask=~is_changed))
        return pc.coalesce(new, own.cast(spellings.type)).cast(own.type)

    def _values_and_feature(self, split: Dataset, name: str) -> tuple[Column, FeatureType | None]:
        return read_column(split, name), split.features.get(name)

    def _spellings(self, kind: pa.DataType, feature: FeatureType | None) -> pa.Array:
        """Each class as it is first written in a column of this type. Null where none has it."""
        plain = kind.value_type if pa.types.is_dictionary(kind) else kind
        spellings = pa.nulls(len(self.names), plain)
        declared = feature if isinstance(feature, ClassLabel) else None
        for column, labels in zip(self._columns, self._encoded):
            values = read_column(column, _NAME)
            if values.type == kind and _declared(column) == declared:
                firsts = pc.index_in(pa.array(np.arange(len(self.names))), value_set=pa.array(labels.classes))
                spellings = pc.coalesce(spellings, values.take(firsts).combine_chunks().cast(plain))
        return spellings


def _single(values: Column, feature: FeatureType | None) -> Dataset:
    column = Dataset(InMemoryTable(pa.table({_NAME: values})), fingerprint=_NAME)
    if isinstance(feature, ClassLabel):
        column.info.features = Features(label=feature)
    return column


def _declared(column: Dataset) -> ClassLabel | None:
    feature = column.features[_NAME]
    return feature if isinstance(feature, ClassLabel) else None
