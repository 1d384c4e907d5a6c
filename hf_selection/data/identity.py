"""Row identity: a row is known by what it holds, whatever was shuffled, dropped, split or concatenated.

Two sets of rows are compared by the keys of the columns that they share. One column is the anchor, which must account
for the rows by itself. The others tell apart rows with the same anchor, unless they were changed in between.
Rows that are alike in every respect are paired in their order.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from datasets import Dataset

from hf_selection.data.columns import ROW_ID
from hf_selection.data.keys import combine
from hf_selection.data.rows import is_number, storage_positions
from hf_selection.text.index import Index


@dataclass(frozen=True)
class Pairing:
    """The keys of the rows that are sought, and of the known rows among which they are sought."""

    sought: np.ndarray
    known: np.ndarray

    @cached_property
    def in_same_order(self) -> bool:
        return np.array_equal(self.sought, self.known)

    @cached_property
    def positions(self) -> np.ndarray:
        """Where each sought row lies among the known ones, or -1. A second copy goes to the second, if any."""
        if self.in_same_order:
            return np.arange(len(self.known))
        return self.locate(reuse=False)

    @cached_property
    def matches(self) -> int:
        return int(np.count_nonzero(self.positions >= 0))

    @cached_property
    def groups(self) -> Groups:
        index = Index(len(self.known))
        of_known = index.add(self.known)
        return Groups(index.find(self.sought), of_known, np.bincount(of_known, minlength=1))

    def locate(self, *, reuse: bool) -> np.ndarray:
        """Like `positions`. With `reuse`, a surplus copy of a row goes to a known copy again."""
        groups = self.groups
        if reuse and len(groups.sizes) == len(self.known):  # no known row has a copy, so each is its own group
            return groups.of_sought
        rows = np.flatnonzero(groups.of_sought >= 0)
        group = groups.of_sought[rows]
        copy_number = _occurrence_numbers(group)
        if reuse:
            copy_number %= groups.sizes[group]
        has_partner = copy_number < groups.sizes[group]
        members = np.argsort(groups.of_known, kind="stable")
        starts = np.cumsum(groups.sizes) - groups.sizes
        positions = np.full(len(self.sought), -1)
        positions[rows[has_partner]] = members[(starts[group] + copy_number)[has_partner]]
        return positions

    def unambiguous(self) -> tuple[np.ndarray, np.ndarray]:
        """The sought rows that have exactly one known row with their key, and those known rows."""
        groups = self.groups
        rows = np.flatnonzero((self.positions >= 0) & (groups.sizes[groups.of_sought] == 1))
        return rows, self.positions[rows]

    def confused(self, content: np.ndarray) -> np.ndarray:
        """Which known rows share their key with one whose `content` differs."""
        of_known = self.groups.of_known
        example = np.zeros(len(self.groups.sizes), np.uint64)
        example[of_known] = content
        differing = np.bincount(of_known, content != example[of_known], len(example))
        return differing[of_known] > 0

    def joined(self, other: Pairing) -> Pairing:
        """Rows are alike in the result if they are alike in both."""
        return Pairing(combine(self.sought, other.sought), combine(self.known, other.known))

    def sharpened(self, others: Iterable[Pairing]) -> Pairing:
        """Joined with each of the others that loses no match, for as long as some rows are alike."""
        pairing = self
        for other in others if self._has_copies() else []:
            candidate = pairing.joined(other)
            if candidate.matches == pairing.matches:
                pairing = candidate
            if not pairing._has_copies():
                break
        return pairing

    def _has_copies(self) -> bool:
        found = self.groups.of_sought[self.groups.of_sought >= 0]
        return bool(self.groups.sizes.max() > 1 or np.bincount(found, minlength=1).max() > 1)


@dataclass(frozen=True)
class Groups:
    """Rows with equal keys, numbered. A sought row whose key no known row has is in group -1."""

    of_sought: np.ndarray
    of_known: np.ndarray
    sizes: np.ndarray  # in known rows


def _occurrence_numbers(values: np.ndarray) -> np.ndarray:
    """For each value, how often it came before."""
    sizes = np.bincount(values, minlength=1)
    numbers = np.zeros(len(values), np.int64)
    if sizes.max() > 1:
        starts = np.cumsum(sizes) - sizes
        numbers[np.argsort(values, kind="stable")] = np.arange(len(values)) - np.repeat(starts, sizes)
    return numbers


def content_columns(dataset: Dataset, names: Iterable[str]) -> list[str]:
    """Those of the columns that hold more than a number, such as texts, tokens and images; the largest first."""
    table = dataset.data.table
    content = [name for name in names if not is_number(table[name].type)]
    return sorted(content, key=lambda name: -table[name].nbytes)


def anchors(dataset: Dataset, shared: Sequence[str], *, is_descendant: bool) -> Iterator[str]:
    """The shared columns that may prove which row is which, the best evidence first.

    Ids count only where no content could contradict them, as any two datasets may number their rows from 0. That goes
    all the more for `row_id`, which is a position, unless the recipe shows that one dataset was made from the other.
    """
    content = content_columns(dataset, shared)
    yield from content
    if is_descendant and ROW_ID in shared:
        yield ROW_ID
    if not content:
        yield from (name for name in shared if name != ROW_ID and name not in content)


def stored_pairing(sought: Dataset, known: Dataset, names: Mapping[str, str]) -> Pairing | None:
    """The rows by where they are stored, if both datasets are views of the same stored column.

    This is the usual case after `select`, `filter` or `shuffle`, and needs no value to be read.

    Args:
        names: For columns of `known`, their names in `sought`.
    """
    for name in content_columns(known, names)[:1] or names:
        if _addresses(sought.data.table[names[name]]) == _addresses(known.data.table[name]):
            return Pairing(_stored_at(sought), _stored_at(known))
    return None


def _addresses(column: pa.ChunkedArray) -> list[tuple[int, ...]]:
    """Where the column lies in memory. Slices that continue each other count as one."""
    runs: list[tuple[int, ...]] = []
    for chunk in filter(len, column.chunks):
        place = tuple(buffer.address for buffer in chunk.buffers() if buffer is not None)
        start = chunk.offset
        if runs and runs[-1][1:] == (start, *place):
            start = runs.pop()[0]
        runs.append((start, chunk.offset + len(chunk), *place))
    return runs


def _stored_at(dataset: Dataset) -> np.ndarray:
    positions = storage_positions(dataset)
    return (np.arange(len(dataset)) if positions is None else positions).astype(np.uint64)
