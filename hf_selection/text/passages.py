"""The sentences of a source that have most to do with a claim."""

from collections import Counter
from collections.abc import Sequence

import pyarrow as pa

from hf_selection.text.tokenizer import Tokenizer

_COVERED_WEIGHT = 0.1  # of a term that an earlier choice has already


class Passages:
    """A source's sentences, searched by the words and the pairs of words that they share with a claim."""

    def __init__(self, sentences: list[str], tokenizer: Tokenizer) -> None:
        self._sentences = sentences
        self._tokenizer = tokenizer
        self._terms = self._terms_of(sentences)

    def closest(self, claim: str, sizes: Sequence[int]) -> list[str]:
        """For each size, that many sentences as one text, in the source's order."""
        order = self._by_coverage(claim, max(sizes))
        return [" ".join(self._sentences[number] for number in sorted(order[:size])) for size in sizes]

    def _by_coverage(self, claim: str, count: int) -> list[int]:
        """Each next sentence is the one that adds most. A term weighs more the fewer sentences hold it."""
        [wanted] = self._terms_of([claim])
        shared = {number: sorted(terms & wanted) for number, terms in enumerate(self._terms)}
        holders = Counter(term for terms in shared.values() for term in terms)
        rarity = {term: sentences**-0.5 for term, sentences in holders.items()}
        weights = dict(rarity)
        order: list[int] = []
        while shared and len(order) < count:
            best = max(shared, key=lambda number: sum(weights[term] for term in shared[number]))
            weights |= {term: _COVERED_WEIGHT * rarity[term] for term in shared.pop(best)}
            order.append(best)
        return order

    def _terms_of(self, texts: list[str]) -> list[set[int]]:
        tokens = self._tokenizer(pa.array(texts, pa.large_string()))
        return [{*words, *pairs} for words, pairs in zip(tokens.tolist(), tokens.bigrams().tolist())]
