"""Reading a dataset's columns as Arrow, whatever its format and however it was shuffled or filtered."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets import Dataset

from hf_selection.data.fields import values_of
from hf_selection.text.arrays import byte_lengths, is_list, is_text, offsets_of


def storage_positions(dataset: Dataset) -> np.ndarray | None:
    """Where each row lies in `dataset.data`, or None when that is its own position."""
    if dataset._indices is None:
        return None
    return dataset._indices.column(0).to_numpy().astype(np.int64)


def read_column(dataset: Dataset, name: str) -> pa.ChunkedArray:
    return Rows.of(dataset, [name]).read().column(0)


def read_numbers(dataset: Dataset, name: str) -> np.ndarray:
    return as_numbers(read_column(dataset, name), name)


def as_numbers(column: pa.ChunkedArray, name: str) -> np.ndarray:
    """A numeric or boolean column as floats, with NaN for null. float32 stays, so that its 0.7 is at least 0.7."""
    if not is_number(column.type):
        raise ValueError(f"Column {name!r} holds {column.type}, not numbers. Name a score column.")
    kind = pa.float32() if column.type == pa.float32() else pa.float64()
    return column.cast(kind, safe=False).to_numpy().copy()


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind) or kind in (pa.bool_(), pa.null())


class Rows:
    """Some columns of a table, seen through an optional list of positions.

    `datasets` gathers a shuffled dataset row by row, and Arrow's `take` joins all record batches first. This takes from
    each batch once, so that time and memory follow the rows asked for.
    """

    def __init__(self, table: pa.Table, positions: np.ndarray | None = None) -> None:
        self.table = table
        self.positions = positions

    @classmethod
    def of(cls, dataset: Dataset, names: Sequence[str] | None = None) -> Self:
        """The named columns of a dataset, or all of them.

        Raises:
            ValueError: The dataset lacks one of the columns.
        """
        table = dataset.data.table
        if names is not None:
            table = pa.table({name: values_of(table, name) for name in names})
        return cls(table, storage_positions(dataset))

    def __len__(self) -> int:
        return len(self.table if self.positions is None else self.positions)

    def subset(self, rows: np.ndarray) -> Rows:
        return Rows(self.table, self._stored_at(rows))

    @cached_property
    def sizes(self) -> np.ndarray:
        """Roughly the bytes of each row: exact for text, the column's mean for the rest."""
        sizes = np.ones(len(self.table), np.int64)
        for column in self.table.columns:
            if is_text(column.type):
                sizes += byte_lengths(column)
            else:
                sizes += column.nbytes // max(1, len(column))
        return sizes if self.positions is None else sizes[self.positions]

    def list_lengths(self) -> np.ndarray:
        """The length of each row's list in the first column. Null is 0."""
        column = self.table.column(0)
        if not is_list(column.type):
            return np.zeros(len(self), np.int64)
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        return lengths if self.positions is None else lengths[self.positions]

    def chunks(self, size: int, *, any_order: bool = True) -> list[np.ndarray]:
        """All row numbers in chunks of about `size` bytes, in the order that is fastest to read unless told not to."""
        if not len(self):
            return []
        if any_order and self.positions is not None:
            order = np.argsort(self.positions, kind="stable")
        else:
            order = np.arange(len(self))
        chunk_numbers = np.cumsum(self.sizes[order]) // size
        return np.split(order, np.flatnonzero(np.diff(chunk_numbers)) + 1)

    def tables(self, size: int = 1 << 24) -> Iterator[pa.Table]:
        """All rows in their order, about `size` bytes at a time."""
        return map(self.take, self.chunks(size, any_order=False))

    def sample(self, most: int) -> pa.Table:
        """At most so many rows, evenly spaced from the first to the last."""
        places = np.linspace(0, len(self) - 1, min(len(self), most))
        return self.take(np.unique(places.astype(np.int64)))

    def read(self) -> pa.Table:
        """All rows."""
        return self.table if self.positions is None else self.take(np.arange(len(self)))

    def take(self, rows: np.ndarray) -> pa.Table:
        places = self._stored_at(rows)
        if not len(places):
            return self.table.slice(0, 0)
        if np.all(places[1:] >= places[:-1]):
            return self._take_ascending(places)
        order = np.argsort(places, kind="stable")
        return self._take_ascending(places[order]).take(inverse(order))

    def _stored_at(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.positions is None else self.positions[rows]

    @cached_property
    def _batches(self) -> tuple[list[pa.RecordBatch], np.ndarray]:
        """The table's record batches, and the row at which each starts."""
        batches = [batch for batch in self.table.to_batches() if len(batch)]
        return batches, offsets_of([len(batch) for batch in batches])

    def _take_ascending(self, places: np.ndarray) -> pa.Table:
        batches, starts = self._batches
        owners = np.searchsorted(starts, places, side="right") - 1
        cuts = np.flatnonzero(np.diff(owners)) + 1
        places_by_batch = np.split(places - starts[owners], cuts)
        parts = []
        for owner, wanted in zip(owners[np.r_[0, cuts]], places_by_batch):
            is_run = np.all(np.diff(wanted) == 1)
            parts.append(batches[owner].slice(wanted[0], len(wanted)) if is_run else batches[owner].take(wanted))
        return pa.Table.from_batches(parts)


def inverse(order: np.ndarray) -> np.ndarray:
    """The permutation that undoes `order`."""
    result = np.empty(len(order), np.int64)
    result[order] = np.arange(len(order))
    return result
