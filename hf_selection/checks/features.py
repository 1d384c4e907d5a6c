"""What the label check knows of each item: a vector, and tokens. An item is a row, or with tags a word."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets import Dataset

from hf_selection.data.keys import combine, value_keys
from hf_selection.data.matrices import as_matrix, require_vectors, unit
from hf_selection.data.rows import Rows
from hf_selection.text.arrays import as_text, list_offsets
from hf_selection.text.index import Ragged
from hf_selection.text.tokenizer import Tokenizer

_CAPITAL_WEIGHT = 0.3  # beside a unit vector, as many encoders do not see letter case
_OVERLAP_STEPS = 10


@dataclass(frozen=True)
class Items:
    """Some items.

    Attributes:
        tokens: Their words, as hashes.
        phrases: Their words, and each two neighbours among them.
    """

    vectors: np.ndarray
    tokens: Ragged | None = None
    phrases: Ragged | None = None

    def take(self, places: np.ndarray) -> Items:
        tokens, phrases = (None if one is None else one.take(places) for one in (self.tokens, self.phrases))
        return Items(self.vectors[places], tokens, phrases)


class Features(Protocol):
    def of(self, rows: np.ndarray) -> Items:
        """The items of these rows of a split."""


@dataclass(frozen=True)
class Vectors:
    """A list of numbers for each row, which holds one vector of this width or several."""

    rows: Rows
    width: int

    @classmethod
    def ready(cls, split: Dataset, name: str) -> Vectors:
        """A column of the user's.

        Raises:
            ValueError: It does not hold vectors of one length.
        """
        rows = Rows.of(split, [name])
        require_vectors(rows.table.schema.field(0).type, name)
        lengths = pc.unique(pa.array(rows.list_lengths())).to_pylist()
        widths = [length for length in lengths if length]
        if len(widths) > 1:
            raise ValueError(f"The vectors in {name!r} must have one length, but their lengths include {widths[:5]}.")
        return cls(rows, widths[0] if widths else 1)

    def take(self, rows: np.ndarray) -> np.ndarray:
        vectors = as_matrix(self.rows.take(rows).column(0), self.width)
        if not np.isfinite(vectors).all():
            name = self.rows.table.column_names[0]
            raise ValueError(f"Some vectors in {name!r} hold null or NaN. Mend them, or set the whole vector to null.")
        return unit(vectors)


class RowFeatures:
    """Of rows with one text, two, or none, and with a vector for each text or one of the user's."""

    def __init__(self, split: Dataset, text: Sequence[str], vectors: list[Vectors]) -> None:
        self._texts = Rows.of(split, text) if text else None
        self._vectors = vectors
        self._tokenizer = Tokenizer()

    def of(self, rows: np.ndarray) -> Items:
        vectors = _pair_vectors(*(one.take(rows) for one in self._vectors))
        if self._texts is None:
            return Items(vectors)
        sides = [self._tokenizer(column) for column in self._texts.take(rows).columns]
        bigrams = [side.bigrams() for side in sides]
        if len(sides) == 2:
            sides.append(_overlap(*sides))
        return Items(vectors, _side_by_side(sides), _side_by_side([*sides, *bigrams]))


class WordFeatures:
    """Of the words of rows that hold lists of them. A word's tokens are itself, its neighbours, and their shapes."""

    def __init__(self, split: Dataset, text: str, vectors: Vectors) -> None:
        self._sentences = Rows.of(split, [text])
        self._vectors = vectors

    def of(self, rows: np.ndarray) -> Items:
        sentences = self._sentences.take(rows).column(0)
        words = as_text(pc.list_flatten(sentences))
        offsets = list_offsets(sentences)
        is_first = np.isin(np.arange(len(words)), offsets)
        is_last = np.roll(is_first, -1)

        def neighbours(values: np.ndarray) -> list[np.ndarray]:
            return [np.roll(values, 1) * ~is_first, np.roll(values, -1) * ~is_last]

        shapes = value_keys(_shapes(words))
        kinds = [
            value_keys(words),
            *neighbours(value_keys(pc.utf8_lower(words))),
            combine(shapes, is_first.astype(np.uint64)),
            combine(shapes, *neighbours(shapes)),
        ]
        tokens = _side_by_side([Ragged(keys, np.arange(len(keys) + 1)) for keys in kinds])
        is_capital = pc.match_substring_regex(words, r"^\p{Lu}").to_numpy(zero_copy_only=False) & ~is_first
        capitals = _CAPITAL_WEIGHT * np.column_stack([is_capital, *neighbours(is_capital)]).astype(np.float32)
        return Items(np.hstack([self._vectors.take(rows), capitals]), tokens, tokens)


def _pair_vectors(first: np.ndarray, second: np.ndarray | None = None) -> np.ndarray:
    """A linear classifier cannot compare two vectors, so it is also given how they differ."""
    if second is None:
        return first
    cosines = np.einsum("ij,ij->i", first, second)[:, None]
    return np.hstack([first, second, np.abs(first - second), cosines])


def _overlap(first: Ragged, second: Ragged) -> Ragged:
    """One token a row, for how many of the first text's tokens the second holds."""
    wanted, held = (combine(side.owners().astype(np.uint64), side.values) for side in (first, second))
    shares = first.sums(np.isin(wanted, held)) / np.maximum(first.lengths, 1)
    return Ragged((shares * _OVERLAP_STEPS).astype(np.uint64), np.arange(len(shares) + 1))


def _side_by_side(parts: list[Ragged]) -> Ragged:
    """For each row the values of all parts, changed so that those of different parts differ."""
    values = [combine(part.values, np.full(len(part.values), number, np.uint64)) for number, part in enumerate(parts)]
    order = np.argsort(np.concatenate([part.owners() for part in parts]), kind="stable")
    return Ragged(np.concatenate(values)[order], np.sum([part.offsets for part in parts], axis=0))


def _shapes(words: pa.Array) -> pa.Array:
    """Such as "Aa" for "Paris", and "0-0" for "1914-18"."""
    for pattern, mark in [(r"\p{Lu}+", "A"), (r"[\p{Ll}\p{Lo}\p{M}]+", "a"), (r"\p{N}+", "0")]:
        words = pc.replace_substring_regex(words, pattern, mark)
    return words
