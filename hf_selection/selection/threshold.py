"""Choosing a threshold from the data, with no training."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from datasets import Dataset, DatasetDict

from hf_selection.data.fields import require_text
from hf_selection.data.rows import Rows, as_numbers
from hf_selection.data.splits import train_split
from hf_selection.scores.base import TableScorer
from hf_selection.scores.pairs import Judge, PairScorer
from hf_selection.text.arrays import has_words

_FEWEST_PAIRS = 20
_MOST_PAIRS = 20_000
_MOST_COSTLY_PAIRS = 1_000  # a model takes a thousand times as long for a pair
_MOST_SHIFTS = 8


class Threshold(NamedTuple):
    value: float
    mismatched: float  # the estimated fraction of pairs whose target belongs to some other source


def find_threshold(dataset: Dataset | DatasetDict, scorer: PairScorer, *, seed: int = 0) -> Threshold:
    """The cut behind `threshold="auto"`, and an estimate of the fraction of pairs that are mismatched.

    Targets are dealt to the wrong sources to see how mismatched pairs score here. Real pairs seldom score in the lower
    half of that range, so the rows that do tell how many are mismatched. The cut is the one that, by this estimate,
    finds them with the best F1.

    Args:
        dataset: Of a `DatasetDict`, "train" is used.
        scorer: `RougeRecall`, `Entailment`, or a `PairScorer` of your own.
        seed: For the sample of rows.

    Raises:
        ValueError: There are under 20 complete pairs, or the scorer gives no scores.
    """
    dataset = train_split(dataset)
    judge = Judge.of(scorer, dataset)
    is_cheap = isinstance(scorer, TableScorer) and not scorer.is_costly
    most = _MOST_PAIRS if is_cheap else _MOST_COSTLY_PAIRS
    sample = np.random.default_rng(seed).permutation(len(dataset))[:most]
    pairs = _complete(Rows.of(dataset, [judge.source, judge.target]).take(sample))
    real, mismatched = _real_and_mismatched_scores(judge, pairs, shifts=min(_MOST_SHIFTS, most // len(pairs)))
    return _best_cut(np.sort(real), np.sort(mismatched))


def _real_and_mismatched_scores(judge: Judge, pairs: pa.Table, shifts: int) -> list[np.ndarray]:
    """Each source meets its own target, and then those of the `shifts` rows before it."""
    partners = np.concatenate([np.roll(np.arange(len(pairs)), shift) for shift in range(1 + shifts)])
    sources = pa.chunked_array(pairs[judge.source].chunks * (1 + shifts))
    table = judge.score(sources, pairs[judge.target].take(partners))
    scores = as_numbers(table.column(0), table.column_names[0])
    if not np.isfinite(scores).all():
        raise ValueError(f"{table.column_names[0]!r} is null, NaN or infinite for some pairs. Give each a number.")
    return np.split(scores, [len(pairs)])


def _complete(pairs: pa.Table) -> pa.Table:
    require_text(pairs.schema, pairs.column_names)
    pairs = pairs.filter(np.all([has_words(column) for column in pairs.columns], axis=0))
    if len(pairs) < _FEWEST_PAIRS:
        raise ValueError(
            f"'auto' needs {_FEWEST_PAIRS} complete pairs, and there are {len(pairs)}. Give a number instead."
        )
    return pairs


def _best_cut(real: np.ndarray, mismatched: np.ndarray) -> Threshold:
    """Both arrays of scores are sorted."""
    middle = np.median(mismatched)
    fraction = min(1.0, float(np.mean(real <= middle) / np.mean(mismatched <= middle)))
    if fraction == 0:
        return Threshold(float(np.floor(middle * 1000) / 1000), 0.0)
    lowest = min(real[0], mismatched[0], 0)
    highest = max(real[-1], mismatched[-1], 1)
    cuts = lowest + (highest - lowest) * np.arange(1, 1001) / 1000
    flagged = np.searchsorted(real, cuts) / len(real)
    caught = fraction * np.searchsorted(mismatched, cuts) / len(mismatched)
    # Chance can make `caught` exceed `flagged`, and no cut catches more rows than it flags.
    f1 = 2 * np.minimum(caught, flagged) / (flagged + fraction)
    best = np.flatnonzero(f1 == f1.max())
    return Threshold(float(cuts[best[len(best) // 2]]), fraction)
