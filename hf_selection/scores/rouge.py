"""ROUGE-1 recall of a target against its source (Glazkova)."""

from typing import Any

import numpy as np
import pyarrow as pa

from hf_selection.scores.base import share
from hf_selection.scores.frequencies import TokenScorer
from hf_selection.text import kernels
from hf_selection.text.index import Ragged
from hf_selection.text.tokenizer import Tokenizer


class RougeRecall(TokenScorer):
    """Adds `rouge_recall`: the share of the target's tokens found in the source, counts clipped.

    It runs from 0 to 1, higher is better supported, and it is 0 where either text is null or has no token.

    Args:
        source: The column with the long text, such as an abstract.
        target: The column with the text that the source should support, such as a title.
        stem: Whether words are stemmed, each by the stemmer of its script.
        language: A Snowball stemmer, such as "german", to use for all words instead.
        tokenizer: Your own function from a text to its tokens, or an object with a `tokenize` method.
        idf: Whether a token weighs more the fewer sources hold it. Plain `map` then needs `fit`.
        column: The name of the new column.

    Example:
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
        tokenizer: Any = None,
        idf: bool = False,
        column: str = "rouge_recall",
    ) -> None:
        self.source, self.target = source, target
        self.tokenizer = Tokenizer(stem=stem, language=language, custom=tokenizer)
        self.inputs, self.outputs = [source, target], pa.schema({column: pa.float64()})
        self.corpus = [source] if idf else []
        self.version = 1

    def settings(self) -> dict[str, Any]:
        return {"source": self.source, "target": self.target, "idf": bool(self.corpus), **super().settings()}

    def compute(self, table: pa.Table) -> pa.Table:
        recall = self.recall(self.tokenizer(table[self.source]), self.tokenizer(table[self.target]))
        return pa.table([recall], schema=self.outputs)

    def recall(self, source: Ragged, target: Ragged) -> np.ndarray:
        found = find_in_source(source, target)
        if not self.corpus:
            return share(target.sums(found), target.lengths)
        weights = self.idf(target.values)
        return share(target.sums(found * weights), target.sums(weights))


def f_measure(one: Ragged, other: Ragged) -> np.ndarray:
    """The ROUGE-1 F-measure of each pair of rows."""
    return share(2 * other.sums(find_in_source(one, other)), one.lengths + other.lengths)


def find_in_source(source: Ragged, target: Ragged) -> np.ndarray:
    """Whether its row's source answers for each target token."""
    found = np.empty(len(target.values), bool)
    kernels.find_in_source(*source, *target, found)
    return found
