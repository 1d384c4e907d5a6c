"""Choosing one of a row's candidates."""

from itertools import chain

import numpy as np
import pyarrow as pa

from hf_selection.data.keys import combine, sequence_keys
from hf_selection.scores.base import ratio
from hf_selection.scores.rouge import f_measure
from hf_selection.text.arrays import Column, as_text
from hf_selection.text.index import Ragged
from hf_selection.text.spans import sentences_of
from hf_selection.text.tokenizer import Tokenizer

_PAIRS_AT_ONCE = 1 << 16


def choose(texts: pa.Array, scores: np.ndarray, supported: np.ndarray, each: int, tokenizer: Tokenizer) -> np.ndarray:
    """For each run of `each` candidates, the position of the best supported one; of the best, where none is supported.

    A candidate gains by its agreement with the others and by its score against the source. It loses the fraction of its
    tokens that are repeats: beams tend to stutter alike, and a model trained on them learns to. Ties go to the first.
    """
    tokens = tokenizer(texts)
    is_repeat = tokens.occurrences().counts == 0
    repeats = ratio(tokens.sums(is_repeat), tokens.lengths)
    merit = (_agreement(tokens, each) + np.nan_to_num(scores) - repeats).reshape(-1, each)
    supported = supported.reshape(-1, each)
    none_is_supported = ~supported.any(1, keepdims=True)
    best = np.argmax(np.where(supported | none_is_supported, merit, -np.inf), axis=1)
    return np.arange(0, len(texts), each) + best


def copies_a_sentence(sources: Column, texts: pa.Array, tokenizer: Tokenizer) -> np.ndarray:
    """Which candidates have just the words of a sentence of their source. Each source has equally many."""
    sentences = [sentences_of(source) for source in as_text(sources).to_pylist()]
    owners = np.repeat(np.arange(len(sentences), dtype=np.uint64), list(map(len, sentences)))
    flat = pa.array(chain.from_iterable(sentences), pa.large_string())
    known = combine(owners, sequence_keys(*tokenizer(flat)))
    own_sources = np.arange(len(texts), dtype=np.uint64) // np.uint64(len(texts) // len(sources))
    return np.isin(combine(own_sources, sequence_keys(*tokenizer(texts))), known)


def _agreement(tokens: Ragged, each: int) -> np.ndarray:
    """Each candidate's mean ROUGE-1 F-measure against those of its row."""
    count = len(tokens.lengths)
    agreement = np.zeros(count)
    for some in np.array_split(np.arange(count), 1 + count * each // _PAIRS_AT_ONCE):
        ones = np.repeat(some, each)
        first_of_their_rows = ones // each * each
        others = first_of_their_rows + np.tile(np.arange(each), len(some))
        agreement[some] = f_measure(tokens.take(others), tokens.take(ones)).reshape(-1, each).mean(1)
    return agreement
