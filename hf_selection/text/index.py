"""Numbering 64-bit keys, and ragged arrays of them."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hf_selection.text import kernels
from hf_selection.text.arrays import offsets_of, with_room
from hf_selection.text.scripts import character_classes


class Ragged(NamedTuple):
    """Rows of different lengths: row `i` is `values[offsets[i]:offsets[i + 1]]`."""

    values: np.ndarray
    offsets: np.ndarray

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def owners(self) -> np.ndarray:
        """The row of each value."""
        return np.repeat(np.arange(len(self.offsets) - 1), self.lengths)

    def sums(self, numbers: np.ndarray) -> np.ndarray:
        """The sum over each row of `numbers`, which has an entry for every value."""
        filled = np.flatnonzero(self.lengths)
        sums = np.zeros(len(self.offsets) - 1)
        sums[filled] = np.add.reduceat(numbers, self.offsets[filled], dtype=np.float64)
        return sums

    def take(self, rows: np.ndarray) -> Ragged:
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        offsets = offsets_of(lengths)
        if np.all(lengths == 1):
            return Ragged(self.values[starts], offsets)
        shifts = np.repeat(starts - offsets[:-1], lengths)
        return Ragged(self.values[shifts + np.arange(offsets[-1])], offsets)

    def bigrams(self) -> Ragged:
        """A hash of each two neighbours in a row, of values that are hashes themselves."""
        row_starts = self.offsets[:-1][self.lengths > 0]
        seconds = np.delete(np.arange(len(self.values)), row_starts)
        hashes = self.values[seconds - 1] * np.uint64(3) + self.values[seconds]
        return Ragged(hashes, offsets_of(np.maximum(self.lengths - 1, 0)))

    def tolist(self) -> list[list[int]]:
        values = self.values.tolist()
        return [values[start:end] for start, end in pairwise(self.offsets.tolist())]

    def occurrences(self) -> Occurrences:
        """Which values there are, and how often each row holds them."""
        distinct = Index()
        ids = distinct.add(self.values)
        counts = np.empty(len(ids), np.int64)
        kernels.count_in_rows(ids, self.offsets, np.zeros(len(distinct), np.int64), counts)
        return Occurrences(distinct.keys, ids, counts)


class Occurrences(NamedTuple):
    distinct: np.ndarray
    ids: np.ndarray  # each value's place among the distinct ones
    counts: np.ndarray  # each value's count in its row, but 0 from its second time there


class Index:
    """Numbers keys 0, 1, 2 ... in order of first appearance."""

    def __init__(self, expected: int = 1 << 14) -> None:
        capacity = 1 << max(expected - 1, 1).bit_length()  # a power of two, as a slot is found by a mask
        self._known = np.zeros(capacity, np.uint64)
        self._slots = np.zeros(4 * capacity, np.int32)
        self._count = 0

    def __len__(self) -> int:
        return self._count

    @property
    def keys(self) -> np.ndarray:
        return self._known[: self._count]

    def add(self, keys: np.ndarray) -> np.ndarray:
        """The number of each key, new ones included."""
        ids = np.empty(len(keys), np.int64)
        done = 0
        while done < len(keys):
            more, self._count = kernels.number_keys(keys[done:], ids[done:], *self._open_table(), True)
            done += more
        return ids

    def add_words(self, data: np.ndarray, offsets: np.ndarray) -> tuple[Ragged, np.ndarray]:
        """The numbers of the words in rows of UTF-8 text, and the (start, end) of each new word's first occurrence."""
        # A word takes two bytes or more, with its separator, unless it ends its row.
        ids = np.empty((offsets[-1] - offsets[0]) // 2 + len(offsets), np.int32)
        scratch = np.empty(3 * (np.diff(offsets).max(initial=0) // 2 + 2), np.uint64)
        rows = np.zeros(len(offsets), np.int64)
        spans = np.zeros(0, np.int64)
        blocks = np.ndarray(max(len(data) - 7, 0), np.uint64, data.data, strides=(1,))
        known_before = len(self)
        done = 0
        while done < len(offsets) - 1:
            table = self._open_table()
            spans = with_room(spans, 2 * len(self._known))
            text = data, blocks, offsets[done:], character_classes()
            more, self._count = kernels.number_words(*text, scratch, *table, spans, ids, rows[done:])
            done += more
        new_spans = spans[2 * known_before : 2 * len(self)].reshape(-1, 2)
        return Ragged(ids[: rows[-1]], rows), new_spans

    def _open_table(self) -> tuple[np.ndarray, np.ndarray, int]:
        """The table as the kernels take it, with room for at least one more key."""
        if len(self) == len(self._known):
            larger = Index(2 * len(self))
            larger.add(self.keys)
            self._known = larger._known
            self._slots = larger._slots
        return self._slots, self._known, len(self)

    def find(self, keys: np.ndarray) -> np.ndarray:
        """The number of each key, or -1. Several threads may call this at once."""
        ids = np.empty(len(keys), np.int64)
        kernels.number_keys(keys, ids, self._slots, self._known, len(self), False)
        return ids
