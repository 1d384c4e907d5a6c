"""The one tokenizer behind ROUGE recall, TF-IDF and the metric."""

import threading
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Protocol, runtime_checkable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets.fingerprint import Hasher

from hf_selection.text import kernels, porter
from hf_selection.text.arrays import Column, as_text, buffers, from_buffers, offsets_of, with_room
from hf_selection.text.index import Index, Ragged
from hf_selection.text.markup import without_markup
from hf_selection.text.scripts import analyze, check_language

VERSION = 2  # raise it when any text gets other tokens: it is part of every cache key
_MAX_REMEMBERED_WORDS = 1 << 21
_FEW_WORDS = 10_000


@runtime_checkable
class Tokenizes(Protocol):
    def tokenize(self, text: str, /) -> Iterable[object]: ...


type CustomTokenizer = Tokenizes | Callable[[str], Iterable[object]]


class Tokenizer:
    """Splits an Arrow text column into tokens, each a 64-bit hash of its text and the same in every process.

    A compiled loop finds the words. Only words that were never seen before are normalised and stemmed.
    Several threads may share one tokenizer.
    """

    def __init__(
        self, *, stem: bool = True, language: str | None = None, custom: CustomTokenizer | None = None
    ) -> None:
        check_language(language)
        if language and (custom is not None or not stem):
            raise ValueError("`language` picks a stemmer, so it cannot go with `stem=False` or your own `tokenizer`.")
        if custom is not None and not callable(getattr(custom, "tokenize", custom)):
            raise TypeError("`tokenizer` must be a function from a text to its tokens, or have a `tokenize` method.")
        self.stem = stem
        self.language = language
        self.custom = custom
        self._lock = threading.Lock()
        self._memory = _Memory()

    def __reduce__(self) -> tuple[Callable[..., Tokenizer], tuple[object, ...]]:
        return _restore, (self.stem, self.language, self.custom, VERSION)

    def settings(self) -> dict[str, object]:
        if self.custom is not None:
            return {"tokenizer": f"custom-{Hasher.hash(self.custom)}"}
        return {"tokenizer": f"builtin-{VERSION}", "stem": self.stem, "language": self.language}

    def __call__(self, column: Column) -> Ragged:
        text = as_text(column)
        if self.custom is not None:
            return self._split_with_custom(text, self.custom)
        data, offsets = buffers(without_markup(text))
        distinct = Index()
        (words, rows), spans = distinct.add_words(data, offsets)
        is_mostly_new = len(distinct) > max(_FEW_WORDS, len(words) // 2)  # as ids are. Those are not worth remembering.
        tokens = self._analyze(_cut(data, spans)) if is_mostly_new else self._tokens_of(distinct.keys, data, spans)
        if len(tokens.values) == len(distinct):  # one token a word, as in every script with spaces but Korean
            return Ragged(kernels.look_up(tokens.values, words), rows)
        tokens = tokens.take(words)
        return Ragged(tokens.values, tokens.offsets[rows])

    def _tokens_of(self, words: np.ndarray, data: np.ndarray, spans: np.ndarray) -> Ragged:
        """The tokens of distinct words, at least one each, from memory where possible."""
        with self._lock:
            if len(self._memory.words) > _MAX_REMEMBERED_WORDS:
                self._memory = _Memory()
            memory = self._memory
            ids = memory.words.find(words)
        new = np.flatnonzero(ids < 0)
        if len(new):
            tokens = self._analyze(_cut(data, spans[new]))  # outside the lock, as in a large vocabulary it is the work
            with self._lock:
                ids[new] = memory.add(words[new], tokens)
        return memory.tokens.take(ids)

    def _analyze(self, words: pa.Array) -> Ragged:
        words = pc.ascii_lower(words)
        is_ascii = pc.string_is_ascii(words).to_numpy(zero_copy_only=False)
        plain = is_ascii & (self.language is None)  # one token each, which the compiled Porter stemmer can take
        if plain.all():
            return Ragged(_hashes(words, stem=self.stem), np.arange(len(words) + 1))
        others = np.flatnonzero(~plain)
        texts, owners = analyze(words.take(others).to_pylist(), self.stem, self.language)
        texts = pa.concat_arrays([words.filter(plain), pa.array(texts, pa.large_string())])
        hashes = _hashes(texts, stem=self.stem and self.language is None)
        owners = np.concatenate([np.flatnonzero(plain), others[owners]])
        return Ragged(hashes[np.argsort(owners, kind="stable")], offsets_of(np.bincount(owners)))

    def _split_with_custom(self, text: pa.Array, custom: CustomTokenizer) -> Ragged:
        split = custom.tokenize if isinstance(custom, Tokenizes) else custom
        with self._lock:  # the user's tokenizer need not be safe in threads
            rows = [[str(token) for token in split(row)] if row else [] for row in text.to_pylist()]
        texts = pa.array(chain.from_iterable(rows), pa.large_string())
        return Ragged(_hashes(texts, stem=False), offsets_of([len(row) for row in rows]))


class _Memory:
    """The tokens of the words seen so far, by word number. What was written never changes, so any thread may read."""

    def __init__(self) -> None:
        self.words = Index()
        self.tokens = Ragged(np.zeros(0, np.uint64), np.zeros(1, np.int64))

    def add(self, words: np.ndarray, tokens: Ragged) -> np.ndarray:
        """Number these distinct words. Another thread may have brought some of them in the meantime."""
        count = len(self.words)
        ids = self.words.add(words)
        new = tokens if np.all(ids >= count) else tokens.take(np.flatnonzero(ids >= count))
        start = self.tokens.offsets[count]
        values = with_room(self.tokens.values, start + len(new.values))
        offsets = with_room(self.tokens.offsets, count + len(new.offsets))
        values[start : start + len(new.values)] = new.values
        offsets[count : count + len(new.offsets)] = start + new.offsets
        self.tokens = Ragged(values, offsets)
        return ids


def _restore(stem: bool, language: str | None, custom: CustomTokenizer | None, _version: int) -> Tokenizer:
    return Tokenizer(stem=stem, language=language, custom=custom)


def _cut(data: np.ndarray, spans: np.ndarray) -> pa.Array:
    """The (start, end) spans of the bytes, as strings."""
    with_gaps = from_buffers(data, spans.ravel())
    return with_gaps.take(np.arange(0, spans.size, 2))


def _hashes(texts: pa.Array, *, stem: bool) -> np.ndarray:
    data, offsets = buffers(texts)
    # Copies, as the stemmer rewrites the words and moves their ends.
    data = data.copy()
    starts = offsets[:-1].copy()
    ends = offsets[1:].copy()
    if stem:
        porter.stem_in_place(data, starts, ends)
    hashes = np.empty(len(texts), np.uint64)
    kernels.hash_spans(data, starts, ends, hashes)
    return hashes
