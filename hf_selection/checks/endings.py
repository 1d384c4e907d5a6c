"""Answers that stop short."""

import numpy as np
import pyarrow.compute as pc
from datasets import Dataset

from hf_selection.selection.support import rows_where
from hf_selection.text.arrays import Column, as_text

_LONG_BYTES = 60  # a shorter answer may well be a bare phrase
_USUAL_SHARE = 0.6
# Prose on the last line, which ends in a word or a comma. The items of a list and the lines of code may end so.
_OPEN_PROSE = r"(^|\n)[^\s\d*#|>•+-][^\n]{40,}[\pL\pM\pN]\s*$|[,，、]\s*$"
_TAG_OR_LINK = r"(#|@|://)\S+\s*$"


def cut_short(dataset: Dataset, column: str) -> np.ndarray:
    """Which long answers end within a sentence or a block of code, where most long answers do not."""
    is_long = rows_where(_is_long, dataset, column)
    is_open = is_long & rows_where(ends_openly, dataset, column)
    ends_are_usual = np.count_nonzero(is_long & ~is_open) >= _USUAL_SHARE * np.count_nonzero(is_long)
    return is_open & ends_are_usual


def ends_openly(column: Column) -> np.ndarray:
    text = as_text(column)
    is_in_code = pc.count_substring(text, "```").to_numpy() % 2 == 1
    is_in_sentence = pc.and_not(*(pc.match_substring_regex(text, pattern) for pattern in (_OPEN_PROSE, _TAG_OR_LINK)))
    return is_in_code | is_in_sentence.to_numpy(zero_copy_only=False)


def _is_long(column: Column) -> np.ndarray:
    return pc.binary_length(as_text(column)).to_numpy() >= _LONG_BYTES
