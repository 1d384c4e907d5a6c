"""Finding mismatched pairs, where the user has named neither a scorer nor a threshold."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
from datasets import Dataset

from hf_selection.data.columns import keep_rows, refuse_overwrite
from hf_selection.data.defaults import MULTILINGUAL_ENCODER
from hf_selection.data.errors import NoEvidenceError
from hf_selection.data.keys import column_keys
from hf_selection.data.rows import Rows
from hf_selection.scores.pairs import Judge, with_current_scores
from hf_selection.scores.rouge import RougeRecall
from hf_selection.selection.pairing import cheapest_that_separates, is_english
from hf_selection.selection.separation import FEWEST_PAIRS, Separation, first_scores
from hf_selection.selection.support import Support, complete_pairs, rows_where
from hf_selection.selection.threshold import cut_of
from hf_selection.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from hf_selection.scores.similarity import Similarity

_FEWEST_TOKENS = 3
_STOCK_ANSWER = 3  # rows with the same target
_NEAREST = 0.01  # of the rivals
_MOST_RIVALS = 1000
_BLURRED = 0.02  # the overlap from which a language model is asked too
_MOST_SAMPLED = 2000
_MOST_CONTROLS = 300  # mismatched pairs that it scores
_REMEDY = f"Check the columns. If a side is not English, name the encoder {MULTILINGUAL_ENCODER}."


@dataclass(frozen=True)
class Judged:
    """A dataset with its scores, their cut, and the words that complete "The pairs were judged ..."."""

    scored: Dataset
    support: Support
    reason: str


def judge_pairs(dataset: Dataset, weighted_recall: RougeRecall, seed: int, encoder: str | None = None) -> Judged:
    """By the cheapest scorer that separates. As we chose it, we spare the rows that it cannot judge.

    Raises:
        NoEvidenceError: No scorer tells which source each target belongs to.
    """
    is_generic = _has_generic_target(dataset, weighted_recall.target)
    specific = keep_rows(dataset, ~is_generic)
    if len(specific) < FEWEST_PAIRS:
        raise NoEvidenceError(
            f"Under {FEWEST_PAIRS} targets are both distinct and of {_FEWEST_TOKENS} words or more, so nothing tells "
            "which source each belongs to. If they are classes, check them as labels."
        )
    choice = cheapest_that_separates(specific, weighted_recall, seed, encoder)
    scorer = choice.scorer
    refuse_overwrite(dataset, scorer.output_names)
    scored, column = with_current_scores(dataset, scorer)
    separation = choice.separation or Separation.of(specific, scorer, seed)
    judge = Judge.of(scorer, dataset)
    similarity = None if isinstance(scorer, RougeRecall) else scorer
    if similarity and encoder is None and separation.overlap > _BLURRED and is_english(dataset, scorer.inputs):
        above_reach = math.floor(separation.reach * 1000 + 1) / 1000
        support = Support(judge, column, above_reach, spared=is_generic)
        return _with_second_opinion(Judged(scored, support, choice.reason), seed)

    support = Support(judge, column, *cut_of(separation, scorer.name), spared=is_generic)
    judged = Judged(scored, support, choice.reason)
    return _sparing_nearest(judged, similarity, seed) if similarity else judged


def _has_generic_target(dataset: Dataset, target: str) -> np.ndarray:
    """Such as "Yes", a number, or a stock refusal. These are right for many sources, and score as mismatches do."""
    tokenizer = Tokenizer(stem=False)
    is_short = rows_where(lambda texts: tokenizer(texts).lengths < _FEWEST_TOKENS, dataset, target)
    _, places, counts = np.unique(column_keys(dataset, target), return_inverse=True, return_counts=True)
    return is_short | (counts[places] >= _STOCK_ANSWER)


def _sparing_nearest(judged: Judged, similarity: "Similarity", seed: int) -> Judged:
    """A text on a rare topic is far from all others. If its own partner is still among the nearest, the pair stays."""
    doubts = _Doubts.of(judged, seed)
    if not len(doubts.rows):
        return judged
    rivals = doubts.sample(_MOST_RIVALS)
    places = 1 + similarity.nearer_rivals(doubts.all_pairs.subset(doubts.rows), rivals)
    return replace(judged, support=judged.support.sparing(doubts.rows[places <= _NEAREST * len(rivals)]))


def _with_second_opinion(judged: Judged, seed: int) -> Judged:
    """Of the pairs that score as a mismatched one can, spare those that a language model vouches for.

    An answer often has another topic than its prompt, as a poem has than the request for one.
    """
    from hf_selection.scores.likelihood import Likelihood

    support = judged.support
    doubts = _Doubts.of(judged, seed)
    judge = Judge.of(Likelihood(support.judge.source, support.judge.target), judged.scored)
    sources, targets = doubts.sample(_MOST_CONTROLS).read().columns
    controls = first_scores(judge, sources, targets.take(np.roll(np.arange(len(targets)), 1)))

    def gains_of(rows: np.ndarray) -> np.ndarray:
        return first_scores(judge, *doubts.all_pairs.take(rows).columns) if len(rows) else np.zeros(0)

    # The cut comes from a sample, so that a refusal does not wait for all rows.
    sample = doubts.judged_rows[:_MOST_SAMPLED]
    first = np.intersect1d(doubts.rows, sample)
    gains = gains_of(first)
    undoubted = np.full(len(sample) - len(first), 1 + max(controls.max(), gains.max(initial=0)))
    separation = Separation(np.sort(np.append(gains, undoubted)), np.sort(controls))
    cut = cut_of(separation, "A language model", remedy=_REMEDY)

    rest = np.setdiff1d(doubts.rows, first)
    vouched = np.append(first[gains >= cut.value], rest[gains_of(rest) >= cut.value])
    reason = (
        f"{judged.reason}; a language model read the {len(doubts.rows):,} doubtful ones, "
        f"and found that {len(vouched):,} of them do belong together"
    )
    return Judged(judged.scored, replace(support.sparing(vouched), mismatched=cut.mismatched), reason)


@dataclass(frozen=True)
class _Doubts:
    """The `rows` that do not pass, among the `judged_rows`, which are complete and specific, and are shuffled."""

    all_pairs: Rows
    rows: np.ndarray
    judged_rows: np.ndarray

    @classmethod
    def of(cls, judged: Judged, seed: int) -> Self:
        support = judged.support
        names = [support.judge.source, support.judge.target]
        assert support.spared is not None
        is_judged = complete_pairs(judged.scored, *names) & ~support.spared
        doubted = np.flatnonzero(is_judged & ~support.rows_passing(judged.scored))
        shuffled = np.random.default_rng(seed).permutation(np.flatnonzero(is_judged))
        return cls(Rows.of(judged.scored, names), doubted, shuffled)

    def sample(self, most: int) -> Rows:
        """Of the judged pairs."""
        return self.all_pairs.subset(self.judged_rows[:most])
