"""Inverse document frequencies, and the scorers that need them."""

import copy
import threading
from collections.abc import Iterable
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa
import xxhash
from datasets import Dataset, IterableDataset

from hf_selection.data.batches import batch_table
from hf_selection.data.fields import require_text
from hf_selection.data.progress import progress_bar
from hf_selection.data.rows import Rows
from hf_selection.runtime.chunks import in_threads, text_chunks, thread_count
from hf_selection.scores.base import TableScorer
from hf_selection.text.arrays import joined, with_room
from hf_selection.text.index import Index
from hf_selection.text.tokenizer import Tokenizer


class Frequencies:
    """In how many rows of a split each token occurs."""

    def __init__(self, tokenizer: Tokenizer, parts: Iterable[Rows]) -> None:
        index = Index()
        totals = np.zeros(0)
        lock = threading.Lock()

        def add(rows: Rows, chunk: np.ndarray) -> int:
            nonlocal totals
            distinct, ids, counts = tokenizer(joined(rows.take(chunk))).occurrences()
            holders = np.bincount(ids, counts > 0, len(distinct))
            with lock:
                places = index.add(distinct)
                totals = with_room(totals, len(index))
                totals[places] += holders
            return len(chunk)

        self.row_count = 0
        with progress_bar("Counting words") as progress:
            for rows in parts:
                require_text(rows.table.schema, rows.table.column_names)
                for count in in_threads(partial(add, rows), text_chunks(rows), thread_count()):
                    self.row_count += count
                    progress.update(count)
        order = np.argsort(index.keys)  # threads finish in any order, and `map` hashes this object
        self._index = Index()
        self._index.add(index.keys[order])
        self._totals = np.append(totals[order], 0)  # the last entry answers for tokens never seen

    def idf(self, tokens: np.ndarray) -> np.ndarray:
        """scikit-learn's smoothed weight: ln((1 + rows) / (1 + rows with the token)) + 1."""
        holders = self._totals[self._index.find(tokens)]
        return np.log((1 + self.row_count) / (1 + holders)) + 1

    def digest(self) -> str:
        return xxhash.xxh3_64_hexdigest(self._index.keys.tobytes() + self._totals.tobytes() + b"%d" % self.row_count)


class TokenScorer(TableScorer):
    """A scorer over our tokens, which may weigh them by their rarity in the `corpus` columns."""

    tokenizer: Tokenizer
    corpus: list[str]
    frequencies: Frequencies | None = None

    def fit(self, dataset: Dataset | IterableDataset) -> Self:
        """A copy of this scorer with the IDF of `dataset`. Plain `map` needs this; `score` does it by itself.

        Raises:
            TypeError: `dataset` is a dictionary of splits.
        """
        if isinstance(dataset, IterableDataset):
            tables = dataset.with_format("arrow").iter(10_000)
            parts: Iterable[Rows] = (Rows(batch_table(table, self.corpus)) for table in tables)
        elif isinstance(dataset, Dataset):
            parts = [Rows.of(dataset, self.corpus)]
        else:
            raise TypeError(f"`fit` takes one split, such as dataset['train'], not {type(dataset).__name__}.")
        result = copy.copy(self)
        result.frequencies = Frequencies(self.tokenizer, parts if self.corpus else [])
        return result

    def fitted(self, dataset: Dataset | IterableDataset) -> Self:
        return self.fit(dataset) if self.corpus and self.frequencies is None else self

    def check(self, schema: pa.Schema) -> None:
        super().check(schema)
        if self.corpus and self.frequencies is None:
            raise ValueError(
                "IDF needs the whole split, and `map` hands over one batch. "
                "Use `dataset.map(scorer.fit(dataset), batched=True)` or `hfs.score(dataset, scorer)`."
            )

    def idf(self, tokens: np.ndarray) -> np.ndarray:
        assert self.frequencies is not None
        return self.frequencies.idf(tokens)

    def settings(self) -> dict[str, object]:
        fitted = {"fitted_on": self.frequencies.digest()} if self.frequencies else {}
        return {"column": self.outputs.names[0], **self.tokenizer.settings(), **fitted}
