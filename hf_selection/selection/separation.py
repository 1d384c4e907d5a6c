"""How well a score tells real pairs from mismatched ones, and where to cut it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from datasets import Dataset

from hf_selection.data.fields import require_text
from hf_selection.data.rows import Rows, as_numbers
from hf_selection.scores.base import TableScorer
from hf_selection.scores.pairs import Judge, PairScorer
from hf_selection.text.arrays import Column, has_words

FEWEST_PAIRS = 20
_MOST_PAIRS = 20_000
_MOST_COSTLY_PAIRS = 1_000  # a model takes a thousand times as long for a pair
_MOST_SHIFTS = 8
_COUNTED_UNDER = 0.8  # a quantile of mismatched pairs' scores. A lower one is noisier; a higher one lets good pairs in.
_REACH = 0.99  # another
_ALMOST_BEST = 0.01
_TIMES_CHANCE = 3
_LEAST_EXCESS = 0.1


class Threshold(NamedTuple):
    value: float
    mismatched: float  # the estimated fraction of pairs whose target belongs to some other source


@dataclass(frozen=True)
class Separation:
    """The scores of real pairs, and of pairs whose targets were dealt to the wrong sources. Both are sorted."""

    real: np.ndarray
    mismatched: np.ndarray

    @classmethod
    def of(cls, dataset: Dataset, scorer: PairScorer, seed: int) -> Self:
        """From a sample of the rows.

        Raises:
            ValueError: There are too few complete pairs.
        """
        judge = Judge.of(scorer, dataset)
        is_cheap = isinstance(scorer, TableScorer) and not scorer.is_costly
        most = _MOST_PAIRS if is_cheap else _MOST_COSTLY_PAIRS
        sample = np.random.default_rng(seed).permutation(len(dataset))[:most]
        pairs = complete(Rows.of(dataset, [judge.source, judge.target]).take(sample))
        if len(pairs) < FEWEST_PAIRS:
            raise ValueError(
                f"'auto' needs {FEWEST_PAIRS} complete pairs, and there are {len(pairs)}. Give a number instead."
            )
        is_reused = getattr(scorer, "reads_sides_apart", False)
        shifts = _MOST_SHIFTS if is_reused else min(_MOST_SHIFTS, most // len(pairs))
        # Each source meets its own target, and then those of the `shifts` rows before it.
        partners = np.concatenate([np.roll(np.arange(len(pairs)), shift) for shift in range(1 + shifts)])
        sources = pa.chunked_array(pairs[judge.source].chunks * (1 + shifts))
        scores = first_scores(judge, sources, pairs[judge.target].take(partners))
        return cls(np.sort(scores[: len(pairs)]), np.sort(scores[len(pairs) :]))

    @cached_property
    def fraction(self) -> float:
        """The estimated fraction of the real pairs that are mismatched too."""
        if self.real[0] > np.median(self.mismatched):
            return 0.0
        limit = np.quantile(self.mismatched, _COUNTED_UNDER)
        return min(1.0, float(np.mean(self.real <= limit) / np.mean(self.mismatched <= limit)))

    @property
    def reach(self) -> float:
        """The score that hardly any mismatched pair exceeds."""
        return float(np.quantile(self.mismatched, _REACH))

    @property
    def within_reach(self) -> float:
        """The fraction of the real pairs that score as a mismatched one can."""
        return float(np.mean(self.real <= self.reach))

    @property
    def overlap(self) -> float:
        """The same among the good pairs alone."""
        return 1.0 if self.fraction == 1 else (self.within_reach - self.fraction) / (1 - self.fraction)

    def best_cut(self) -> Threshold:
        """The one with the best expected F1 for finding the mismatched pairs."""
        real, mismatched, fraction = self.real, self.mismatched, self.fraction
        if fraction == 0:
            return Threshold(float(np.floor(np.median(mismatched) * 1000) / 1000), fraction)
        lowest = min(real[0], mismatched[0], 0)
        highest = max(real[-1], mismatched[-1], 1)
        cuts = np.linspace(lowest, highest, 1001)[1:].round(3)
        flagged = np.searchsorted(real, cuts) / len(real)
        caught = fraction * np.searchsorted(mismatched, cuts) / len(mismatched)
        # Chance can make `caught` exceed `flagged`, and no cut catches more rows than it flags.
        f1 = 2 * np.minimum(caught, flagged) / (flagged + fraction)
        best = np.flatnonzero(f1 >= f1.max() - _ALMOST_BEST)
        return Threshold(float(cuts[best[len(best) // 2]]), fraction)

    def cut_below_chance(self) -> Threshold | None:
        """Many targets may score far worse than even those of other rows do. They are bad, however the rest compare."""
        real = self.real
        flagged = np.searchsorted(real, real, side="right") / len(real)
        by_chance = np.searchsorted(self.mismatched, real, side="right") / len(self.mismatched)
        excess = flagged - _TIMES_CHANCE * by_chance
        best = int(excess.argmax())
        if excess[best] < _LEAST_EXCESS or flagged[best] == 1:
            return None
        return Threshold(float(real[best] + real[real > real[best]][0]) / 2, float(flagged[best]))


def first_scores(judge: Judge, sources: Column, targets: Column) -> np.ndarray:
    """The scorer's first column for these pairs.

    Raises:
        ValueError: Some pair has no number.
    """
    if isinstance(judge.scorer, TableScorer):
        judge = replace(judge, scorer=judge.scorer.for_first_column())
    table = judge.score(sources, targets)
    name = table.column_names[0]
    scores = as_numbers(table[name], name)
    if not np.isfinite(scores).all():
        raise ValueError(f"{name!r} is null, NaN or infinite for some pairs. Give each a number.")
    return scores


def complete(pairs: pa.Table) -> pa.Table:
    """The pairs with words on both sides."""
    require_text(pairs.schema, pairs.column_names)
    return pairs.filter(np.all([has_words(column) for column in pairs.columns], axis=0))
