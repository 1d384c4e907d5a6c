"""Which targets their sources support."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa
from datasets import Dataset

from hf_selection.data import defaults
from hf_selection.data.arguments import check_fraction
from hf_selection.data.rows import Rows, as_numbers
from hf_selection.data.steps import SelectSettings, SelectStep
from hf_selection.runtime.chunks import run_on_text
from hf_selection.scores.base import TableScorer
from hf_selection.scores.pairs import Judge, PairScorer, with_current_scores
from hf_selection.scores.rouge import RougeRecall
from hf_selection.selection.threshold import find_threshold
from hf_selection.text.arrays import Column, has_text, has_words

ThresholdOption = float | Literal["auto"] | None
STILL_UNSUPPORTED = "still unsupported after regeneration"
_ENTAILED = "entailed"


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


def complete_pairs(dataset: Dataset, source: str, target: str) -> np.ndarray:
    return rows_where(has_words, dataset, source) & rows_where(has_words, dataset, target)


@dataclass(frozen=True)
class Support:
    """A scorer of pairs and its cut.

    Attributes:
        column: That of the score.
        threshold: The score to reach, or None where entailment must be the likeliest class.
        mismatched: The estimate that came with the threshold "auto".
        spared: Which rows of the dataset pass whatever they score.
    """

    judge: Judge
    column: str
    threshold: float | None
    mismatched: float | None = None
    spared: np.ndarray | None = None

    @classmethod
    def measure(
        cls, dataset: Dataset, scorer: PairScorer, threshold: ThresholdOption, seed: int
    ) -> tuple[Dataset, Support]:
        """The dataset with current scores, and the cut. By default, recall must reach 0.8."""
        scored, column = with_current_scores(dataset, scorer)
        judge = Judge.of(scorer, dataset)
        if threshold == "auto" or (threshold is None and getattr(scorer, "has_no_usual_cut", False)):
            return scored, cls(judge, column, *find_threshold(dataset, scorer, seed=seed))
        if threshold is None and isinstance(scorer, RougeRecall):
            threshold = defaults.THRESHOLD
        return scored, cls(judge, column, None if threshold is None else float(threshold))

    @property
    def failure(self) -> str:
        """The reason of a row that does not pass."""
        return "not entailed" if self.threshold is None else f"{self.column} under {self.threshold:g}"

    def step(self, removed: dict[str, int]) -> SelectStep:
        """The call of `select` that makes this cut."""
        settings = SelectSettings(by=self._deciding_column, threshold=self._least_value)
        return SelectStep(settings=settings, removed=removed, mismatched=self.mismatched)

    def sparing(self, rows: np.ndarray) -> Support:
        """With these rows spared too."""
        assert self.spared is not None
        spared = self.spared.copy()
        spared[rows] = True
        return replace(self, spared=spared)

    def passes(self, scores: pa.Table) -> np.ndarray:
        return as_numbers(scores[self._deciding_column], self._deciding_column) >= self._least_value

    def rows_passing(self, scored: Dataset) -> np.ndarray:
        passing = self.passes(Rows.of(scored, [self._deciding_column]).read())
        return passing if self.spared is None else passing | self.spared

    @property
    def _deciding_column(self) -> str:
        return _ENTAILED if self.threshold is None else self.column

    @property
    def _least_value(self) -> float:
        return 1 if self.threshold is None else self.threshold


def rows_with_text(dataset: Dataset, text: Sequence[str]) -> np.ndarray:
    """Which rows have anything visible in one of these columns."""
    return np.any([rows_where(has_text, dataset, name) for name in text], axis=0)
