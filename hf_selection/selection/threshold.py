"""Choosing a threshold from the data, with no training."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from datasets import Dataset, DatasetDict

from hf_selection.core.columns import train_split
from hf_selection.core.rows import Rows
from hf_selection.scores.recorded import PairScorer
from hf_selection.scores.rouge import RougeRecall
from hf_selection.text.arrays import has_text

_FEWEST_PAIRS = 20


class Threshold(NamedTuple):
    value: float
    mismatched: float  # the estimated share of pairs whose target belongs to some other source


def find_threshold(dataset: Dataset | DatasetDict, scorer: PairScorer, *, seed: int = 0) -> Threshold:
    """The cut behind `threshold="auto"`, and an estimate of the share of pairs that are mismatched.

    Targets are dealt to the wrong sources to see how mismatched pairs score here. Real pairs seldom score in the lower
    half of that range, so the rows that do tell how many are mismatched. The cut is the one that, by this estimate,
    finds them with the best F1.
    """
    dataset = train_split(dataset)
    scorer, rng = scorer.fitted(dataset), np.random.default_rng(seed)
    most = 20_000 if isinstance(scorer, RougeRecall) else 1_000  # a model takes a thousand times as long for a pair
    pairs = Rows.of(dataset, scorer.inputs).take(rng.permutation(len(dataset))[:most])
    scorer.check(pairs.schema)
    pairs = pairs.filter(has_text(pairs[scorer.source]) & has_text(pairs[scorer.target]))
    if len(pairs) < _FEWEST_PAIRS:
        raise ValueError(
            f"'auto' needs {_FEWEST_PAIRS} complete pairs, and there are {len(pairs)}. Give a number instead."
        )

    def scores(shift: int) -> np.ndarray:
        targets = pairs[scorer.target].take(np.roll(np.arange(len(pairs)), shift))
        table = pa.table({scorer.source: pairs[scorer.source], scorer.target: targets})
        return scorer.columns_for(Rows(table), shared=True).column(0).to_numpy()

    shifts = range(1, 1 + min(8, most // len(pairs)))
    return _best_cut(np.sort(scores(0)), np.sort(np.concatenate([scores(shift) for shift in shifts])))


def _best_cut(real: np.ndarray, mismatched: np.ndarray) -> Threshold:
    middle = np.median(mismatched)
    share = min(1.0, float(np.mean(real <= middle) / np.mean(mismatched <= middle)))
    if share == 0:
        return Threshold(round(float(min(middle, real[0])), 3), 0.0)
    cuts = np.arange(1, 1001) / 1000
    flagged = np.searchsorted(real, cuts) / len(real)
    caught = share * np.searchsorted(mismatched, cuts) / len(mismatched)
    # Chance can make `caught` exceed `flagged`, and no cut catches more rows than it flags.
    f1 = 2 * np.minimum(caught, flagged) / (flagged + share)
    best = np.flatnonzero(f1 == f1.max())
    return Threshold(float(cuts[best[len(best) // 2]]), share)
