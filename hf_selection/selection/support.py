"""Which targets their sources support."""

from typing import Literal

import numpy as np
import pyarrow as pa
from datasets import Dataset

from hf_selection.core import defaults, recipe
from hf_selection.core.arguments import check_share
from hf_selection.core.rows import Rows, as_numbers
from hf_selection.scores.base import run_on_text
from hf_selection.scores.recorded import PairScorer
from hf_selection.scores.rouge import RougeRecall
from hf_selection.selection.threshold import find_threshold
from hf_selection.text.arrays import has_text

ThresholdOption = float | Literal["auto"] | None
STILL_UNSUPPORTED = "still unsupported after regeneration"


def check_threshold(threshold: ThresholdOption) -> None:
    if threshold not in (None, "auto"):
        check_share(threshold, "threshold")


def rows_with_text(dataset: Dataset, column: str) -> np.ndarray:
    if not len(dataset):
        return np.zeros(0, bool)
    return run_on_text(lambda table: pa.table({"": has_text(table[column])}), Rows.of(dataset, [column]))[0].to_numpy()


def complete_pairs(dataset: Dataset, source: str, target: str) -> np.ndarray:
    return rows_with_text(dataset, source) & rows_with_text(dataset, target)


class Support:
    """A scorer of pairs and its cut. By default, recall must reach 0.8, and entailment be the likeliest class."""

    def __init__(self, dataset: Dataset, scorer: PairScorer, threshold: ThresholdOption, seed: int = 0) -> None:
        self.scorer = scorer.fitted(dataset)
        self.column = scorer.outputs.names[0]
        self.mismatched: float | None = None
        self.threshold: float | None = defaults.THRESHOLD if isinstance(scorer, RougeRecall) else None
        if threshold == "auto":
            self.threshold, self.mismatched = find_threshold(dataset, self.scorer, seed=seed)
        elif threshold is not None:
            self.threshold = check_share(threshold, "threshold")

    @property
    def failure(self) -> str:
        return "not entailed" if self.threshold is None else f"{self.column} under {self.threshold:g}"

    def step(self) -> recipe.Step:
        """The call of `select` that makes this cut."""
        by, threshold = ("entailed", 1) if self.threshold is None else (self.column, self.threshold)
        return recipe.step("select", {"by": by, "threshold": threshold}, mismatched=self.mismatched)

    def passes(self, scores: pa.Table) -> np.ndarray:
        if self.threshold is None:
            return as_numbers(scores["entailed"], "entailed") == 1
        return as_numbers(scores[self.column], self.column) >= self.threshold

    def rows_passing(self, scored: Dataset) -> np.ndarray:
        scores = Rows.of(scored, ["entailed" if self.threshold is None else self.column])
        return self.passes(scores.take(np.arange(len(scored))))

    def judge(self, scored: Dataset) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each row: whether it has a source; whether it has a target; whether it has both and passes."""
        has_source, has_target = (rows_with_text(scored, name) for name in self.scorer.inputs)
        return has_source, has_target, has_source & has_target & self.rows_passing(scored)
