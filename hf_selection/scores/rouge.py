"""ROUGE-1 recall of a target against its source (Glazkova)."""

import numpy as np
import pyarrow as pa

from hf_selection.scores.base import ratio
from hf_selection.scores.frequencies import TokenScorer
from hf_selection.text import kernels
from hf_selection.text.index import Ragged
from hf_selection.text.tokenizer import CustomTokenizer, Tokenizer


class RougeRecall(TokenScorer):
    """Adds `rouge_recall`: the fraction of the target's tokens found in the source, counts clipped.

    It runs from 0 to 1, higher is better supported, and it is 0 where either text is null or has no token.

    Args:
        source: The column with the long text, such as an abstract.
        target: The column with the text that the source should support, such as a title.
        stem: Whether words are stemmed, each by the stemmer of its script.
        language: A Snowball stemmer, such as "german", to use for all words instead.
        tokenizer: Your own function from a text to its tokens, or an object with a `tokenize` method.
        idf: Whether a token weighs more the fewer sources hold it. Plain `map` then needs `fit`.
        ngram: 2 counts pairs of neighbouring words instead, which also sees words that were put together wrongly.
        column: The name of the new column.

    Raises:
        ValueError: There is no stemmer for `language`, or it is given with `stem=False` or a `tokenizer`.

    Examples:
        >>> RougeRecall()({"abstract": ["We prune large networks."], "title": ["Pruning a large network"]})
        {'rouge_recall': array([0.75])}
    """

    def __init__(
        self,
        source: str = "abstract",
        target: str = "title",
        *,
        stem: bool = True,
        language: str | None = None,
        tokenizer: CustomTokenizer | None = None,
        idf: bool = False,
        ngram: int = 1,
        column: str = "rouge_recall",
    ) -> None:
        if ngram not in (1, 2) or (ngram == 2 and idf):
            raise ValueError("`ngram` must be 1, or without `idf` 2.")
        self.ngram = ngram
        self.source = source
        self.target = target
        self.tokenizer = Tokenizer(stem=stem, language=language, custom=tokenizer)
        self.inputs = [source, target]
        self.outputs = pa.schema({column: pa.float64()})
        self.corpus = [source] if idf else []
        self.version = 1

    def settings(self) -> dict[str, object]:
        pairs = {"ngram": 2} if self.ngram == 2 else {}
        return {"source": self.source, "target": self.target, "idf": bool(self.corpus), **pairs, **super().settings()}

    def compute_table(self, table: pa.Table) -> pa.Table:
        source = self.tokenizer(table[self.source])
        target = self.tokenizer(table[self.target])
        return pa.table([self.recall(source, target)], schema=self.outputs)

    def recall(self, source: Ragged, target: Ragged) -> np.ndarray:
        found = find_in_source(source, target)
        if self.ngram == 2:  # a target of one word has no pair, and is judged by that word
            pairs = target.bigrams()
            of_pairs = ratio(pairs.sums(find_in_source(source.bigrams(), pairs)), pairs.lengths)
            return np.where(target.lengths == 1, target.sums(found), of_pairs)
        if not self.corpus:
            return ratio(target.sums(found), target.lengths)
        weights = self.idf(target.values)
        return ratio(target.sums(found * weights), target.sums(weights))


def f_measure(one: Ragged, other: Ragged) -> np.ndarray:
    """The ROUGE-1 F-measure of each pair of rows."""
    overlap = other.sums(find_in_source(one, other))
    return ratio(2 * overlap, one.lengths + other.lengths)


def find_in_source(source: Ragged, target: Ragged) -> np.ndarray:
    """Whether its row's source answers for each target token."""
    found = np.empty(len(target.values), bool)
    kernels.find_in_source(source.values, source.offsets, target.values, target.offsets, found)
    return found
