"""Which rows are copies of which. Only a sketch of each row is held; texts are read again to confirm a pair."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets import Dataset

from hf_selection.checks import sketches
from hf_selection.data.fields import require_text, type_of
from hf_selection.data.keys import combine, sequence_keys, value_keys
from hf_selection.data.progress import progress_bar
from hf_selection.data.rows import Rows
from hf_selection.runtime.chunks import in_threads, text_chunks, thread_count
from hf_selection.text.arrays import as_text, has_text, is_chat, offsets_of
from hf_selection.text.index import Index, Ragged
from hf_selection.text.markup import without_markup
from hf_selection.text.tokenizer import Tokenizer

_SHORT_BYTES = 100
# All but the symbols, such as emoji and operators. In a short text, these tell "C++" from "C#".
_NO_SYMBOL = r"\pL-\pL|[^\p{S}#*/%-]+?"
_SKETCH_DOUBT = 0.2  # how far a sketch may understate an overlap: over three standard deviations
_BYTES_AT_ONCE = 1 << 21


@dataclass(frozen=True)
class Copies:
    """For the rows of all splits, end to end.

    Attributes:
        leaders: The first row of each row's group. Every row of a group is a copy of that one.
        originals: The first row with the very same words.
        pairs: Two lines with the originals that were confirmed as near copies, whether or not they are in one group.
    """

    leaders: np.ndarray
    originals: np.ndarray
    pairs: np.ndarray

    def touch(self, marked: np.ndarray) -> np.ndarray:
        """Which rows have a marked row in their group, or among their copies."""
        count = len(marked)
        in_group = np.bincount(self.leaders[marked], minlength=count) > 0
        is_marked = np.bincount(self.originals[marked], minlength=count) > 0
        is_near = np.zeros(count, bool)
        for one, other in (self.pairs, self.pairs[::-1]):
            is_near[one[is_marked[other]]] = True
        return in_group[self.leaders] | is_near[self.originals]


def find_copies(splits: Sequence[Dataset], text: Sequence[str], threshold: float) -> Copies:
    """Two rows are copies if in each column at least `threshold` of their pairs of neighbouring words are shared."""
    texts = _Texts(splits, text)
    keys, signatures, is_empty = texts.sketches()
    numbers = Index(len(keys)).add(keys)
    firsts = np.flatnonzero(np.diff(np.maximum.accumulate(numbers), prepend=-1))
    originals = np.where(is_empty, np.arange(len(keys)), firsts[numbers])
    pairs = np.zeros((2, 0), np.int64)
    if threshold < 1:
        distinct = firsts[~is_empty[firsts]]
        pairs = distinct[_candidate_pairs(signatures[distinct], threshold)]
        pairs = pairs[:, texts.overlaps(pairs) >= threshold]
    return Copies(sketches.leaders_of(len(keys), *np.ascontiguousarray(pairs))[originals], originals, pairs)


def _candidate_pairs(signatures: np.ndarray, threshold: float) -> np.ndarray:
    """Two lines, the later rows and the earlier ones, sorted."""
    count = len(signatures)
    candidates = np.full((count, sketches.CANDIDATES), -1, np.int32)
    merits = np.zeros(candidates.shape, np.int64)
    fewest = int(sketches.HASHES * (threshold - _SKETCH_DOUBT))
    enough = int(sketches.HASHES * (threshold + _SKETCH_DOUBT / 2))
    # A band is four values of a sketch, or two at a low threshold, where copies too seldom agree in four.
    bands = signatures.view(np.uint64 if threshold >= 0.7 else np.uint32)
    for band in bands.T:
        buckets = Index(count).add(combine(band.astype(np.uint64), np.zeros(count, np.uint64)))
        sketches.add_candidates(buckets, signatures, fewest, enough, candidates, merits)
    candidates.sort(axis=1)
    laters, slots = np.nonzero(candidates >= 0)
    return np.stack([laters, candidates[laters, slots]])


class _Texts:
    """The text columns of several splits. A chat is three: what the system, the user and the assistant say."""

    def __init__(self, splits: Sequence[Dataset], text: Sequence[str]) -> None:
        schema = splits[0].data.schema
        require_text(schema, text)
        names = []
        for name in text:
            is_whole_chat = is_chat(type_of(schema, name)) and name in schema.names
            names += [f"{name}.{role}" for role in ("system", "user", "assistant")] if is_whole_chat else [name]
        self._parts = [Rows.of(split, names) for split in splits]
        for part in self._parts:
            require_text(part.table.schema, names)
        self._starts = offsets_of([len(split) for split in splits])
        self._tokenizer = Tokenizer(stem=False)

    def sketches(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's key, which is equal for the same words; its sketch; and whether it has no text at all."""
        count = self._starts[-1]
        keys = np.empty(count, np.uint64)
        signatures = np.empty((count, sketches.HASHES), np.uint16)
        is_empty = np.empty(count, bool)

        def sketch(task: tuple[int, np.ndarray]) -> int:
            part, chunk = task
            rows = self._starts[part] + chunk
            columns = self._parts[part].take(chunk).columns
            shingles = [self._shingles(as_text(column), number) for number, column in enumerate(columns)]
            minima = np.full((len(rows), sketches.HASHES), 2**32 - 1, np.uint32)
            for one in shingles:
                sketches.lower_minima(*one, sketches.MULTIPLIERS, minima)
            keys[rows] = combine(*(sequence_keys(*one) for one in shingles))
            signatures[rows] = minima.astype(np.uint16)
            wordless = np.flatnonzero(np.all([one.lengths == 1 for one in shingles], axis=0))
            is_empty[rows] = False
            if len(wordless):
                is_empty[rows[wordless]] = ~np.any([has_text(column.take(wordless)) for column in columns], axis=0)
            return len(rows)

        tasks = [(number, chunk) for number, part in enumerate(self._parts) for chunk in text_chunks(part)]
        with progress_bar("Finding copies", int(count)) as bar:
            for done in in_threads(sketch, tasks, thread_count()):
                bar.update(done)
        return keys, signatures, is_empty

    def overlaps(self, pairs: np.ndarray) -> np.ndarray:
        """For each pair of rows, the least overlap in any column."""

        def compare(chunk: np.ndarray) -> np.ndarray:
            rows, places = np.unique(chunk, return_inverse=True)
            firsts, seconds = places.reshape(2, -1)
            by_column = []
            for number, texts in enumerate(self._take(rows)):
                shingles = self._shingles(texts, number)
                ids = Index(len(shingles.values)).add(shingles.values)
                by_column.append(sketches.overlaps(ids, shingles.offsets, firsts, seconds))
            return np.min(by_column, axis=0)

        if not pairs.size:
            return np.zeros(0)
        sizes = np.concatenate([part.sizes for part in self._parts])
        chunk_numbers = np.cumsum(sizes[pairs].sum(0)) // _BYTES_AT_ONCE
        chunks = np.split(pairs, np.flatnonzero(np.diff(chunk_numbers)) + 1, axis=1)
        return np.concatenate(list(in_threads(compare, chunks, thread_count())))

    def _take(self, ascending: np.ndarray) -> list[pa.Array]:
        by_part = np.split(ascending, np.searchsorted(ascending, self._starts[1:-1]))
        tables = [part.take(rows - start) for part, rows, start in zip(self._parts, by_part, self._starts)]
        return [pa.concat_arrays([as_text(table[name]) for table in tables]) for name in tables[0].column_names]

    def _shingles(self, texts: pa.Array, column: int) -> Ragged:
        tokens = self._tokenizer(texts)
        salts = np.full(len(texts), column, np.uint64)
        short = np.flatnonzero((pc.binary_length(texts).to_numpy() <= _SHORT_BYTES) & (tokens.lengths > 0))
        salts[short] += _symbol_keys(texts.take(short))
        wordless = np.flatnonzero(tokens.lengths == 0)
        salts[wordless] += value_keys(pc.utf8_trim_whitespace(texts.take(wordless)))
        values = sketches.shingles_of(tokens.values, tokens.offsets, salts)
        return Ragged(values, tokens.offsets + np.arange(len(tokens.offsets)))


def _symbol_keys(texts: pa.Array) -> np.ndarray:
    """A key for each text's symbols in their order, which is 0 where it has none."""
    keys = np.zeros(len(texts), np.uint64)
    if len(texts):
        rows = np.flatnonzero(pc.match_substring_regex(texts, r"[^a-zA-Z0-9 .,?!']").to_numpy(zero_copy_only=False))
        symbols = pc.replace_substring_regex(without_markup(texts.take(rows)), _NO_SYMBOL, "")
        keys[rows] = value_keys(symbols) * (pc.binary_length(symbols).to_numpy() > 0)
    return keys
