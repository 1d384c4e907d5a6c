"""Choosing one of a row's candidates."""

import numpy as np
import pyarrow as pa

from hf_selection.scores.base import share
from hf_selection.scores.rouge import find_in_source
from hf_selection.text.tokenizer import Tokenizer

_PAIRS_AT_ONCE = 1 << 16


def choose(texts: pa.Array, supported: np.ndarray, tokenizer: Tokenizer) -> np.ndarray:
    """For each row, the position in `texts` of the supported candidate that agrees most with all the row's others.

    `supported` has one row of candidates for each row, in the order of `texts`. Agreement is the mean ROUGE-1
    F-measure. Where none is supported, all compete; a tie goes to the earlier candidate.
    """
    rows, each = supported.shape
    tokens = tokenizer(texts)
    lengths = np.diff(tokens.offsets)
    agreement = np.zeros(rows * each)
    for some in np.array_split(np.arange(rows * each), 1 + rows * each * each // _PAIRS_AT_ONCE):
        ones = np.repeat(some, each)
        others = ones // each * each + np.tile(np.arange(each), len(some))
        candidates = tokens.take(ones)
        common = candidates.sums(find_in_source(tokens.take(others), candidates))
        agreement[some] = share(2 * common, lengths[ones] + lengths[others]).reshape(-1, each).mean(1)
    return np.arange(rows) * each + np.argmax(agreement.reshape(rows, each) + 2 * supported, axis=1)
