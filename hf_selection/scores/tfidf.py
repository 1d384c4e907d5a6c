"""Mean TF-IDF weight, the baseline of Liu et al."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from hf_selection.data.arguments import column_list
from hf_selection.scores.base import ratio
from hf_selection.scores.frequencies import TokenScorer
from hf_selection.text.arrays import joined
from hf_selection.text.tokenizer import CustomTokenizer, Tokenizer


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
        tokenizer: CustomTokenizer | None = None,
        column: str = "tfidf",
    ) -> None:
        self.tokenizer = Tokenizer(stem=stem, language=language, custom=tokenizer)
        self.inputs = column_list(text)
        self.corpus = column_list(text)
        self.outputs = pa.schema({column: pa.float64()})
        self.version = 1

    def settings(self) -> dict[str, object]:
        return {"text": self.inputs, **super().settings()}

    def compute_table(self, table: pa.Table) -> pa.Table:
        tokens = self.tokenizer(joined(table))
        distinct, ids, counts = tokens.occurrences()
        weights = counts * self.idf(distinct).take(ids)
        norms = np.sqrt(tokens.sums(weights**2))
        distinct_tokens = tokens.sums(counts > 0)
        means = ratio(tokens.sums(weights), norms * distinct_tokens)
        return pa.table([means], schema=self.outputs)
