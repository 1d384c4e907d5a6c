"""Choosing a threshold from the data, with no training."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from datasets import Dataset, DatasetDict

from hf_selection.data.errors import NoEvidenceError
from hf_selection.data.fields import require_text
from hf_selection.data.rows import Rows, as_numbers
from hf_selection.data.splits import train_split
from hf_selection.scores.base import TableScorer
from hf_selection.scores.pairs import Judge, PairScorer
from hf_selection.text.arrays import has_words

FEWEST_PAIRS = 20
_MOST_PAIRS = 20_000
_MOST_COSTLY_PAIRS = 1_000  # a model takes a thousand times as long for a pair
_MOST_SHIFTS = 8
_COUNTED_UNDER = 0.8  # a quantile of mismatched pairs' scores. A lower one is noisier; a higher one lets good pairs in.
_ALMOST_BEST = 0.01
_MOST_MISMATCHED = 0.4
_MOST_OVERLAP = 0.25
_TIMES_CHANCE, _LEAST_EXCESS = 3, 0.1


class Threshold(NamedTuple):
    value: float
    mismatched: float  # the estimated fraction of pairs whose target belongs to some other source


def find_threshold(dataset: Dataset | DatasetDict, scorer: PairScorer, *, seed: int = 0) -> Threshold:
    """The cut behind `threshold="auto"`, and an estimate of the fraction of pairs that are mismatched.

    Targets are dealt to the wrong sources to see how mismatched pairs score here. Good pairs seldom score in the lower
    part of that range, so the rows that do tell how many are mismatched. The cut is the one that, by this estimate,
    finds them with the best F1.

    Args:
        dataset: Of a `DatasetDict`, "train" is used.
        scorer: `RougeRecall`, `Similarity`, `Likelihood`, `Entailment`, or a `PairScorer` of your own.
        seed: For the sample of rows.

    Raises:
        ValueError: There are under 20 complete pairs, or the score does not tell real pairs from mismatched ones:
            over 40% of the pairs would be mismatched, or over a quarter of the others score as a mismatched one can.
    """
    dataset = train_split(dataset)
    judge = Judge.of(scorer, dataset)
    if isinstance(judge.scorer, TableScorer):
        judge = replace(judge, scorer=judge.scorer.for_first_column())
    is_cheap = isinstance(scorer, TableScorer) and not scorer.is_costly
    most = _MOST_PAIRS if is_cheap else _MOST_COSTLY_PAIRS
    sample = np.random.default_rng(seed).permutation(len(dataset))[:most]
    pairs = complete(Rows.of(dataset, [judge.source, judge.target]).take(sample))
    if len(pairs) < FEWEST_PAIRS:
        raise ValueError(
            f"'auto' needs {FEWEST_PAIRS} complete pairs, and there are {len(pairs)}. Give a number instead."
        )
    shifts = _MOST_SHIFTS if getattr(scorer, "reads_sides_apart", False) else min(_MOST_SHIFTS, most // len(pairs))
    real, mismatched = map(np.sort, _real_and_mismatched_scores(judge, pairs, shifts))
    fraction = _mismatched_fraction(real, mismatched)
    as_low = float(np.mean(real <= np.quantile(mismatched, 0.99)))
    if fraction <= _MOST_MISMATCHED and as_low - fraction <= _MOST_OVERLAP * (1 - fraction):
        return Threshold(_best_cut(real, mismatched, fraction), fraction)
    cut = _cut_below_chance(real, mismatched)
    if cut is None:
        name = judge.scorer.name
        better = "`Likelihood`" if name == "Similarity" else "`Similarity`, which is `scorer='similarity'`"
        raise NoEvidenceError(
            f"{name} does not tell real pairs from mismatched ones here: {as_low:.0%} of the pairs score no better "
            f"than a source can with another row's target. Check the columns, or use {better}."
        )
    return cut


def _real_and_mismatched_scores(judge: Judge, pairs: pa.Table, shifts: int) -> list[np.ndarray]:
    """Each source meets its own target, and then those of the `shifts` rows before it."""
    partners = np.concatenate([np.roll(np.arange(len(pairs)), shift) for shift in range(1 + shifts)])
    sources = pa.chunked_array(pairs[judge.source].chunks * (1 + shifts))
    table = judge.score(sources, pairs[judge.target].take(partners))
    scores = as_numbers(table.column(0), table.column_names[0])
    if not np.isfinite(scores).all():
        raise ValueError(f"{table.column_names[0]!r} is null, NaN or infinite for some pairs. Give each a number.")
    return np.split(scores, [len(pairs)])


def complete(pairs: pa.Table) -> pa.Table:
    """The pairs with words on both sides."""
    require_text(pairs.schema, pairs.column_names)
    return pairs.filter(np.all([has_words(column) for column in pairs.columns], axis=0))


def _mismatched_fraction(real: np.ndarray, mismatched: np.ndarray) -> float:
    """Both arrays of scores are sorted."""
    if real[0] > np.median(mismatched):
        return 0.0
    limit = np.quantile(mismatched, _COUNTED_UNDER)
    return min(1.0, float(np.mean(real <= limit) / np.mean(mismatched <= limit)))


def _cut_below_chance(real: np.ndarray, mismatched: np.ndarray) -> Threshold | None:
    """Many targets may score far worse than even those of other rows do. They are bad, however the rest compare."""
    flagged = np.searchsorted(real, real, side="right") / len(real)
    by_chance = np.searchsorted(mismatched, real, side="right") / len(mismatched)
    excess = flagged - _TIMES_CHANCE * by_chance
    best = int(excess.argmax())
    if excess[best] < _LEAST_EXCESS or flagged[best] == 1:
        return None
    return Threshold(float(real[best] + real[real > real[best]][0]) / 2, float(flagged[best]))


def _best_cut(real: np.ndarray, mismatched: np.ndarray, fraction: float) -> float:
    if fraction == 0:
        return float(np.floor(np.median(mismatched) * 1000) / 1000)
    lowest = min(real[0], mismatched[0], 0)
    highest = max(real[-1], mismatched[-1], 1)
    cuts = lowest + (highest - lowest) * np.arange(1, 1001) / 1000
    flagged = np.searchsorted(real, cuts) / len(real)
    caught = fraction * np.searchsorted(mismatched, cuts) / len(mismatched)
    # Chance can make `caught` exceed `flagged`, and no cut catches more rows than it flags.
    f1 = 2 * np.minimum(caught, flagged) / (flagged + fraction)
    best = np.flatnonzero(f1 >= f1.max() - _ALMOST_BEST)
    return float(cuts[best[len(best) // 2]])
