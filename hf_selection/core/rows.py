"""Reading a dataset's columns as Arrow, whatever its format and however it was shuffled or filtered."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import Dataset
from datasets.formatting.formatting import LazyBatch, LazyRow

from hf_selection.text.arrays import byte_lengths, is_text


def require_columns(present: Iterable[str], wanted: Iterable[str], remedy: str = "") -> None:
    present = list(present)
    for name in wanted:
        if name not in present:
            raise ValueError(f"No column {name!r}. The columns are: {', '.join(map(repr, present))}. {remedy}".strip())


def require_text(schema: pa.Schema, names: Iterable[str]) -> None:
    for name in names:
        if not is_text(kind := schema.field(name).type):
            raise ValueError(f"Column {name!r} holds {kind}, not text. Name a column of strings or lists of strings.")


def storage_positions(dataset: Dataset) -> np.ndarray | None:
    """Where each row lies in `dataset.data`, or None when that is its own position."""
    return None if dataset._indices is None else dataset._indices.column(0).to_numpy().astype(np.int64)


def read_column(dataset: Dataset, name: str) -> pa.ChunkedArray:
    return Rows.of(dataset, [name]).take(np.arange(len(dataset))).column(0)


def read_numbers(dataset: Dataset, name: str) -> np.ndarray:
    return as_numbers(read_column(dataset, name), name)


def as_numbers(column: pa.ChunkedArray, name: str) -> np.ndarray:
    """A numeric or boolean column as floats, with NaN for null. float32 stays, so that its 0.7 is at least 0.7."""
    if not is_number(column.type):
        raise ValueError(f"Column {name!r} holds {column.type}, not numbers. Name a score column.")
    return column.cast(pa.float32() if column.type == pa.float32() else pa.float64(), safe=False).to_numpy().copy()


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind) or kind in (pa.bool_(), pa.null())


def batch_table(batch: Any, names: Sequence[str]) -> pa.Table:
    """The named columns of whatever `map` or `filter` hands to a function, without decoding them where possible."""
    require_columns(batch.column_names if isinstance(batch, pa.Table) else batch.keys(), names)
    columns = {}
    for name in names:
        if isinstance(batch, LazyBatch) and name in batch.keys_to_format:
            columns[name] = batch.pa_table[name]
        elif isinstance(batch, LazyRow) or isinstance(values := batch[name], str | int | float | None):
            raise ValueError("This function takes a batch of rows, not one row: pass `batched=True`.")
        elif isinstance(batch, Mapping):
            columns[name] = pa.array(values.tolist() if getattr(values, "ndim", 1) > 1 else _unwrapped(values))
        else:
            columns[name] = values
    return pa.table(columns)


def _unwrapped(values: Any) -> Any:
    return values.numpy() if hasattr(values, "numpy") else values


class Rows:
    """Some columns of a table, seen through an optional list of positions.

    `datasets` gathers a shuffled dataset row by row, and Arrow's `take` joins all chunks first; this takes from each
    chunk once, so that time and memory follow the rows asked for.
    """

    def __init__(self, table: pa.Table, positions: np.ndarray | None = None) -> None:
        self.table, self.positions = table, positions
        self._batches = [batch for batch in table.to_batches() if len(batch)]
        self._starts = np.cumsum([0, *map(len, self._batches)])

    @classmethod
    def of(cls, dataset: Dataset, names: Sequence[str]) -> "Rows":
        require_columns(dataset.column_names, names)
        return cls(dataset.data.table.select(list(dict.fromkeys(names))), storage_positions(dataset))

    def __len__(self) -> int:
        return len(self.table if self.positions is None else self.positions)

    def subset(self, rows: np.ndarray) -> "Rows":
        return Rows(self.table, rows if self.positions is None else self.positions[rows])

    @cached_property
    def sizes(self) -> np.ndarray:
        """Roughly the bytes of each row: exact for text, the column's mean for the rest."""
        sizes = np.ones(len(self.table), np.int64)
        for column in self.table.columns:
            sizes += byte_lengths(column) if is_text(column.type) else column.nbytes // max(1, len(column))
        return sizes if self.positions is None else sizes[self.positions]

    def pieces(self, size: int, *, any_order: bool = True) -> list[np.ndarray]:
        """All row numbers in pieces of about `size` bytes, in the order that is fastest to read unless told not to."""
        order = np.arange(len(self))
        if any_order and self.positions is not None:
            order = np.argsort(self.positions, kind="stable")
        ends = np.flatnonzero(np.diff(np.cumsum(self.sizes[order]) // size)) + 1
        return np.split(order, ends) if len(order) else []

    def spread(self, most: int) -> pa.Table:
        """At most so many rows, evenly spaced from the first to the last."""
        return self.take(np.unique(np.linspace(0, len(self) - 1, min(len(self), most)).astype(np.int64)))

    def take(self, rows: np.ndarray) -> pa.Table:
        places = rows if self.positions is None else self.positions[rows]
        if not len(places):
            return self.table.slice(0, 0)
        if np.any(places[1:] < places[:-1]):
            order = np.argsort(places, kind="stable")
            return self._take_ascending(places[order]).take(inverse(order))
        return self._take_ascending(places)

    def _take_ascending(self, places: np.ndarray) -> pa.Table:
        owners = np.searchsorted(self._starts, places, side="right") - 1
        cuts = np.flatnonzero(np.diff(owners)) + 1
        parts = []
        for owner, wanted in zip(owners[np.r_[0, cuts]], np.split(places - self._starts[owners], cuts)):
            batch = self._batches[owner]
            parts.append(batch.slice(wanted[0], len(wanted)) if np.all(np.diff(wanted) == 1) else batch.take(wanted))
        return pa.Table.from_batches(parts)


def inverse(order: np.ndarray) -> np.ndarray:
    """The permutation that undoes `order`."""
    result = np.empty(len(order), np.int64)
    result[order] = np.arange(len(order))
    return result
