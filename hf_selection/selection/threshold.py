"""Choosing a threshold from the data, with no training."""

from datasets import Dataset, DatasetDict

from hf_selection.data.errors import NoEvidenceError
from hf_selection.data.splits import train_split
from hf_selection.scores.base import as_scorer
from hf_selection.scores.pairs import PairScorer
from hf_selection.selection.separation import Separation, Threshold

_MOST_MISMATCHED = 0.4
_MOST_OVERLAP = 0.25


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
    separation = Separation.of(train_split(dataset), scorer, seed)
    return cut_of(separation, as_scorer(scorer).name)


def cut_of(separation: Separation, scorer_name: str, remedy: str | None = None) -> Threshold:
    """The best cut, unless the score does not tell real pairs from mismatched ones."""
    if separation.fraction <= _MOST_MISMATCHED and separation.overlap <= _MOST_OVERLAP:
        return separation.best_cut()
    cut = separation.cut_below_chance()
    if cut is None:
        better = "`Likelihood`" if scorer_name == "Similarity" else "`Similarity`, which is `scorer='similarity'`"
        remedy = remedy or f"Check the columns, or use {better}."
        raise NoEvidenceError(
            f"{scorer_name} does not tell real pairs from mismatched ones here: {separation.within_reach:.0%} of the "
            f"pairs score no better than a source can with another row's target. {remedy}"
        )
    return cut
