"""The sentences and the words of a single text, as they are written."""

import numpy as np
import pyarrow as pa
import regex

from hf_selection.text.tokenizer import Tokenizer

MarkedText = list[tuple[str, bool]]  # parts, each with whether the source lacks it
_WORDS = regex.compile(r"(\p{Han}|[^\W\p{Han}_]+)")
_UNSPACED = regex.compile(r"[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")
_SHORTEST_SENTENCE = 12  # bytes. A shorter one is an abbreviation, such as "Dr.", or means nothing alone.


def sentences_of(text: str) -> list[str]:
    from icu4py.breakers import SentenceBreaker

    sentences = [""]
    for sentence in SentenceBreaker(text, ""):
        if len(sentences[-1].encode()) < _SHORTEST_SENTENCE:
            sentences[-1] += sentence
        else:
            sentences.append(sentence)
    return [sentence.strip() for sentence in sentences if sentence.strip()]


def with_unsupported_marked(target: str, source_tokens: np.ndarray, tokenizer: Tokenizer) -> MarkedText:
    """The target as it came. A word that is only markup, such as the name of a tag, is not marked."""
    parts = [word for part in _WORDS.split(target) for word in _dictionary_words(part)]
    tokens = tokenizer(pa.array(parts))
    counted = tokenizer(pa.array([target])).values
    unsupported = np.isin(tokens.values, counted) & ~np.isin(tokens.values, source_tokens)
    return list(zip(parts, (tokens.sums(unsupported) > 0).tolist()))


def _dictionary_words(run: str) -> list[str]:
    if not _UNSPACED.search(run):
        return [run]
    from icu4py.breakers import WordBreaker

    return list(WordBreaker(run, ""))
