"""Labels as class numbers: one encoding for the library and the commands."""

import json
import re
import unicodedata
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets import ClassLabel, Dataset

from hf_selection.data.fields import refuse_objects
from hf_selection.data.keys import value_keys
from hf_selection.data.rows import Rows, read_column
from hf_selection.text.arrays import is_list

MISSING = -1
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,3})?", re.ASCII)
# How R, pandas, spreadsheets and databases write a missing number. Among names, "none" may well be a class.
_NOT_A_NUMBER = {"na", "n/a", "#n/a", "<na>", "nan", "null", "none", "nil", "\\n", "?", ".", "-"}
_TRUTH_VALUES = {"true", "false"}


@dataclass(frozen=True)
class Labels:
    """The labels of one split.

    Attributes:
        classes: Each row's class, from 0, or `MISSING`.
        names: The name of each class, as it was first spelled.
        has_lists: Whether some row holds several labels. Each distinct list is then a class.
    """

    classes: np.ndarray
    names: list[str]
    has_lists: bool = False

    @property
    def present(self) -> np.ndarray:
        """Which rows have a label."""
        return self.classes != MISSING

    def counts(self) -> np.ndarray:
        """The rows of each class."""
        return np.bincount(self.classes[self.present], minlength=len(self.names))

    def take(self, rows: np.ndarray) -> Labels:
        return Labels(self.classes[rows], self.names, self.has_lists)

    def name_of(self, row: int) -> str:
        return self.names[self.classes[row]] if self.classes[row] != MISSING else "(none)"


def labels_of(dataset: Dataset, label: str, missing: Collection[object] = ()) -> Labels:
    """The labels of a single split. See `encode_labels`."""
    return encode_labels([dataset], label, missing)[0]


def encode_labels(splits: Sequence[Dataset], label: str, missing: Collection[object] = ()) -> list[Labels]:
    """Number the classes of a column alike in all splits, by name.

    Spellings that differ in case, spaces or a final period are one class, and so are "1" and "1.0" among numbers.
    A list of one label is that label. Null, an empty text, NA among numbers, and -1 in a `ClassLabel` are no label.

    Args:
        missing: More values that stand for no label.

    Raises:
        ValueError: The column holds fractions or objects.
    """
    declared = next(filter(None, (_declared_names(split, label) for split in splits)), [])
    columns = [_DistinctLabels.of(split, label, declared) for split in splits]
    spellings = list(dict.fromkeys(spelling for column in columns for spelling in column.spellings))
    identities = _identities(spellings, declared, [str(value) for value in missing], label)

    names: dict[Hashable, str] = {}
    for spelling, identity in identities.items():
        names.setdefault(identity, spelling.strip())
    order = sorted(names, key=lambda identity: identity if isinstance(identity, Decimal) else str(identity))
    numbers = {identity: number for number, identity in enumerate(order)}
    class_names = [names[identity] for identity in order]
    has_lists = any(column.has_lists for column in columns)

    encoded = []
    for column in columns:
        table = [numbers.get(identities.get(spelling), MISSING) for spelling in column.spellings]
        encoded.append(Labels(np.array(table, np.int64)[column.indices], class_names, has_lists))
    return encoded


def require_single_labels(labels: Labels, label: str, remedy: str) -> None:
    if labels.has_lists:
        raise ValueError(f"Column {label!r} holds lists of labels, and this takes one class a row. {remedy}")


@dataclass(frozen=True)
class _DistinctLabels:
    """A column as its distinct values, each written as text, and each row's place among them."""

    spellings: list[str]
    indices: np.ndarray
    has_lists: bool

    @classmethod
    def of(cls, split: Dataset, label: str, declared: list[str]) -> _DistinctLabels:
        column = read_column(split, label)
        refuse_objects(column.type, label)
        values, indices = _distinct_values(column)
        # A split that holds plain numbers beside one with named classes is taken to use the same numbers.
        names = _declared_names(split, label) or declared
        if names and pa.types.is_integer(column.type):
            values = [_declared_name(value, names) for value in values]
        values = [_only_item(value) for value in values]
        spellings = ["" if value is None else str(value) for value in values]
        return cls(spellings, indices, any(isinstance(value, list) for value in values))


def _distinct_values(column: pa.ChunkedArray) -> tuple[list[object], np.ndarray]:
    is_json = isinstance(column.type, pa.JsonType)
    if is_list(column.type) or is_json:
        _, rows, indices = np.unique(value_keys(column), return_index=True, return_inverse=True)
        values = Rows(pa.table({"label": column})).take(rows).column(0).to_pylist()
        return [json.loads(value) if is_json and value else value for value in values], indices
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    distinct = pc.unique(column)
    return distinct.to_pylist(), pc.index_in(column, value_set=distinct).to_numpy()


def _declared_names(split: Dataset, label: str) -> list[str]:
    feature = split.features.get(label)
    return list(feature.names) if isinstance(feature, ClassLabel) else []


def _declared_name(number: object, names: list[str]) -> object:
    if not isinstance(number, int) or number < 0:
        return None
    return names[number] if number < len(names) else number


def _only_item(value: object) -> object:
    """Annotation tools such as doccano write even a single label as a list."""
    if isinstance(value, list) and len(value) <= 1:
        return value[0] if value else None
    return value


def _identities(spellings: list[str], declared: list[str], missing: list[str], label: str) -> dict[str, Hashable]:
    """For each spelling that is a label, a value that it shares with the other spellings of its class."""
    excluded = {_as_number(_folded(value)) for value in missing}
    texts = {spelling: _folded(spelling) for spelling in spellings}
    texts = {spelling: text for spelling, text in texts.items() if text and _as_number(text) not in excluded}
    if declared:  # these are distinct by the user's word, however alike they are spelled
        places = {_folded(name): number for number, name in enumerate(declared)}
        places |= {name: number for number, name in enumerate(declared)}
        return {
            spelling: Decimal(places.setdefault(spelling if spelling in places else text, len(places)))
            for spelling, text in texts.items()
        }

    values = {spelling: text for spelling, text in texts.items() if text not in _NOT_A_NUMBER}
    if set(values.values()) <= _TRUTH_VALUES:
        return dict(values.items())
    if not all(map(_NUMBER.fullmatch, values.values())):
        return dict(texts.items())
    numbers = {spelling: Decimal(text) for spelling, text in values.items()}
    if any(number != number.to_integral_value() for number in numbers.values()):
        raise ValueError(f"Column {label!r} holds fractions, not classes. Bin the values first, or name another.")
    return dict(numbers.items())


def _folded(spelling: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", spelling).casefold().split())
    return text.removesuffix(".") if text[-2:-1].isalpha() else text  # as models and people end a one-word answer


def _as_number(text: str) -> Decimal | str:
    return Decimal(text) if _NUMBER.fullmatch(text) else text
