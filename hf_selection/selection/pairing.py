"""Choosing how to judge pairs, where the user has not."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from datasets import Dataset

from hf_selection.data import defaults
from hf_selection.data.errors import NoEvidenceError
from hf_selection.data.fields import folded
from hf_selection.data.rows import Rows
from hf_selection.scores.pairs import Judge
from hf_selection.scores.rouge import RougeRecall
from hf_selection.selection.separation import FEWEST_PAIRS, Separation, complete
from hf_selection.selection.threshold import cut_of

if TYPE_CHECKING:
    from hf_selection.scores.similarity import Similarity

_PAIRS_SAMPLED = 2000
_PAPER_PASSES = 0.5  # of the pairs reach the paper's threshold in data like hers, where about 70% do


@dataclass(frozen=True)
class ScorerChoice:
    scorer: "RougeRecall | Similarity"
    reason: str
    separation: Separation | None = None  # where choosing has measured it


def is_like_the_paper(dataset: Dataset, recall: RougeRecall) -> bool:
    """Whether the pairs are abstracts and titles, or are like them in that most targets use their sources' words."""
    if [folded(name).rpartition(".")[2] for name in recall.inputs] == ["abstract", "title"]:
        return True
    pairs = complete(Rows.of(dataset, recall.inputs).sample(_PAIRS_SAMPLED))
    scores = Judge.of(recall, dataset).score(*pairs.columns).column(0).to_numpy()
    passing = np.count_nonzero(scores >= defaults.THRESHOLD)
    if passing < _PAPER_PASSES * len(pairs) and len(pairs) < FEWEST_PAIRS:
        raise NoEvidenceError(
            f"Most targets use other words than their sources, and {len(pairs)} pairs are too few to find out what "
            f"else tells them apart. Give {FEWEST_PAIRS} or more, or a `threshold=`."
        )
    return bool(passing >= _PAPER_PASSES * len(pairs))


def cheapest_that_separates(
    dataset: Dataset, weighted_recall: RougeRecall, seed: int, model: str | None = None
) -> ScorerChoice:
    """Shared words if they tell real pairs from mismatched ones, and else meaning."""
    separation = Separation.of(dataset, weighted_recall, seed)
    try:
        cut_of(separation, weighted_recall.name)
    except NoEvidenceError:
        similarity = similarity_for(dataset, weighted_recall.source, weighted_recall.target, model)
        reason = "by meaning, as shared words do not tell real pairs from mismatched ones here"
        return ScorerChoice(similarity, reason)
    reason = "by shared words, weighted by IDF, which tell real pairs from mismatched ones"
    return ScorerChoice(weighted_recall, reason, separation)


def similarity_for(dataset: Dataset, source: str, target: str, model: str | None = None) -> "Similarity":
    """By default with the English encoder where both sides are English, as it is faster and better there."""
    from hf_selection.scores.similarity import Similarity

    default = defaults.ENGLISH_ENCODER if is_english(dataset, [source, target]) else defaults.MULTILINGUAL_ENCODER
    return Similarity(source, target, model or default)


def is_english(dataset: Dataset, columns: Sequence[str]) -> bool:
    from hf_selection.models.classification import default_encoder

    return all(default_encoder(dataset, [column]) == defaults.ENGLISH_ENCODER for column in columns)
