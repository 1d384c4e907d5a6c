"""Which targets their sources support."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
from datasets import Dataset

from hf_selection.data import defaults
from hf_selection.data.arguments import check_fraction
from hf_selection.data.columns import keep_rows
from hf_selection.data.errors import NoEvidenceError
from hf_selection.data.keys import column_keys
from hf_selection.data.rows import Rows, as_numbers
from hf_selection.data.steps import SelectSettings, SelectStep
from hf_selection.runtime.chunks import run_on_text
from hf_selection.scores.base import TableScorer
from hf_selection.scores.pairs import Judge, PairScorer, with_current_scores
from hf_selection.scores.rouge import RougeRecall
from hf_selection.selection.threshold import FEWEST_PAIRS, find_threshold
from hf_selection.text.arrays import Column, has_text, has_words
from hf_selection.text.tokenizer import Tokenizer

ThresholdOption = float | Literal["auto"] | None
STILL_UNSUPPORTED = "still unsupported after regeneration"
_ENTAILED = "entailed"
_FEWEST_TOKENS = 3
_STOCK_ANSWER = 3  # rows with the same target


def check_threshold(threshold: ThresholdOption, scorer: object) -> None:
    """Our scores run from 0 to 1 and have a usual cut. Of the user's own, neither is known."""
    is_ours = isinstance(scorer, str | TableScorer | None)
    if threshold is None and not is_ours:
        raise ValueError("A scorer of your own has no default threshold. Give `threshold=`: a number, or 'auto'.")
    is_unbounded = scorer == "likelihood" or (isinstance(scorer, TableScorer) and scorer.name == "Likelihood")
    if threshold not in (None, "auto") and is_ours and not is_unbounded:
        check_fraction(threshold, "threshold")


def rows_where(test: Callable[[Column], np.ndarray], dataset: Dataset, column: str) -> np.ndarray:
    """A test of texts, such as `has_words`, on each row of a column."""
    if not len(dataset):
        return np.zeros(0, bool)
    answers = run_on_text(lambda table: pa.table({"answer": test(table[column])}), Rows.of(dataset, [column]))
    return answers.column(0).to_numpy()


def with_specific_targets(dataset: Dataset, target: str) -> Dataset:
    """The rows whose target says enough to belong to one source.

    Raises:
        NoEvidenceError: There are too few.
    """
    rows = keep_rows(dataset, ~_has_generic_target(dataset, target))
    if len(rows) < FEWEST_PAIRS:
        raise NoEvidenceError(
            f"Under {FEWEST_PAIRS} targets are both distinct and of {_FEWEST_TOKENS} words or more, so nothing tells "
            "which source each belongs to. If they are classes, check them as labels."
        )
    return rows


def _has_generic_target(dataset: Dataset, target: str) -> np.ndarray:
    """Such as "Yes", a number, or a stock refusal. These are right for many sources, and score as mismatches do."""
    tokenizer = Tokenizer(stem=False)
    is_short = rows_where(lambda texts: tokenizer(texts).lengths < _FEWEST_TOKENS, dataset, target)
    _, places, counts = np.unique(column_keys(dataset, target), return_inverse=True, return_counts=True)
    return is_short | (counts[places] >= _STOCK_ANSWER)


def complete_pairs(dataset: Dataset, source: str, target: str) -> np.ndarray:
    return rows_where(has_words, dataset, source) & rows_where(has_words, dataset, target)


@dataclass(frozen=True)
class Support:
    """A scorer of pairs and its cut.

    Attributes:
        column: That of the score.
        threshold: The score to reach, or None where entailment must be the likeliest class.
        mismatched: The estimate that came with the threshold "auto".
        spares_generic: Whether rows pass whose targets could go with any source.
    """

    judge: Judge
    column: str
    threshold: float | None
    mismatched: float | None = None
    spares_generic: bool = False

    @classmethod
    def measure(
        cls, dataset: Dataset, scorer: PairScorer, threshold: ThresholdOption, seed: int
    ) -> tuple[Dataset, "Support"]:
        """The dataset with current scores, and the cut. By default, recall must reach 0.8."""
        scored, column = with_current_scores(dataset, scorer)
        judge = Judge.of(scorer, dataset)
        if threshold == "auto" or (threshold is None and getattr(scorer, "has_no_usual_cut", False)):
            return scored, cls(judge, column, *find_threshold(dataset, scorer, seed=seed))
        if threshold is None and isinstance(scorer, RougeRecall):
            threshold = defaults.THRESHOLD
        return scored, cls(judge, column, None if threshold is None else float(threshold))

    @classmethod
    def of_specific_targets(cls, dataset: Dataset, scorer: PairScorer, seed: int) -> tuple[Dataset, "Support"]:
        """The same for "auto", where we chose the scorer, and so must know what it cannot judge."""
        scored, column = with_current_scores(dataset, scorer)
        found = find_threshold(with_specific_targets(dataset, scorer.target), scorer, seed=seed)
        return scored, cls(Judge.of(scorer, dataset), column, *found, spares_generic=True)

    @property
    def failure(self) -> str:
        """The reason of a row that does not pass."""
        return "not entailed" if self.threshold is None else f"{self.column} under {self.threshold:g}"

    def step(self, removed: dict[str, int]) -> SelectStep:
        """The call of `select` that makes this cut."""
        settings = SelectSettings(by=self._deciding_column, threshold=self._least_value)
        return SelectStep(settings=settings, removed=removed, mismatched=self.mismatched)

    def passes(self, scores: pa.Table) -> np.ndarray:
        return as_numbers(scores[self._deciding_column], self._deciding_column) >= self._least_value

    def rows_passing(self, scored: Dataset) -> np.ndarray:
        passing = self.passes(Rows.of(scored, [self._deciding_column]).read())
        return passing | _has_generic_target(scored, self.judge.target) if self.spares_generic else passing

    @property
    def _deciding_column(self) -> str:
        return _ENTAILED if self.threshold is None else self.column

    @property
    def _least_value(self) -> float:
        return 1 if self.threshold is None else self.threshold


def rows_with_text(dataset: Dataset, text: Sequence[str]) -> np.ndarray:
    """Which rows have anything visible in one of these columns."""
    return np.any([rows_where(has_text, dataset, name) for name in text], axis=0)
