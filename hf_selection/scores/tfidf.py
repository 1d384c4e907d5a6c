"""Mean TF-IDF weight, the baseline of Liu et al."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from hf_selection.core.arguments import column_list
from hf_selection.scores.base import share
from hf_selection.scores.frequencies import TokenScorer, count_tokens
from hf_selection.text.arrays import joined
from hf_selection.text.tokenizer import Tokenizer


class Tfidf(TokenScorer):
    """Adds `tfidf`: the mean TF-IDF weight of the row's distinct tokens, from 0 (no token) to 1.

    The weights are those of scikit-learn's `TfidfVectorizer`: counts times smoothed IDF, each row scaled to length 1.
    `score` takes the IDF from each split; for plain `map`, use `dataset.map(Tfidf("text").fit(dataset), batched=True)`.

    Args:
        text: One column, or several that are read as one text.
        stem, language, tokenizer, column: As for `RougeRecall`.
    """

    def __init__(
        self,
        text: str | Sequence[str],
        *,
        stem: bool = True,
        language: str | None = None,
        tokenizer: Any = None,
        column: str = "tfidf",
    ) -> None:
        self.tokenizer = Tokenizer(stem=stem, language=language, custom=tokenizer)
        self.inputs = self.corpus = column_list(text)
        self.outputs = pa.schema({column: pa.float64()})
        self.version = 1

    def settings(self) -> dict[str, Any]:
        return {"text": self.inputs, **super().settings()}

    def compute(self, table: pa.Table) -> pa.Table:
        tokens = self.tokenizer(joined(table))
        distinct, ids, counts = count_tokens(tokens)
        weights = counts * self.idf(distinct).take(ids)
        means = share(tokens.sums(weights), np.sqrt(tokens.sums(weights**2)) * tokens.sums(counts > 0))
        return pa.table([means], schema=self.outputs)
