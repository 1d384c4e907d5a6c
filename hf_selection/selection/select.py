"""Keeping rows by one score."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from datasets import Dataset

from hf_selection.core import recipe
from hf_selection.core.columns import Data, keep_rows, on_train
from hf_selection.core.rows import as_numbers, batch_table, read_numbers
from hf_selection.scores.recorded import scorer_behind
from hf_selection.selection.quotas import classes_of, take_best
from hf_selection.selection.threshold import find_threshold


@dataclass(frozen=True)
class _AtLeast:
    column: str
    value: float

    def __call__(self, batch: Any) -> list[bool] | pa.Array:
        keep = as_numbers(batch_table(batch, [self.column]).column(0), self.column) >= self.value
        return pa.array(keep) if isinstance(batch, pa.Table) else keep.tolist()


def at_least(column: str, value: float) -> _AtLeast:
    """A function for `filter(..., batched=True)` that keeps rows whose `column` is `value` or more, and never null.

    Example:
        >>> scored = Dataset.from_dict({"rouge_recall": [0.5, 0.8, None]})
        >>> scored.filter(at_least("rouge_recall", 0.8), batched=True)["rouge_recall"][:]
        [0.8]
    """
    return _AtLeast(column, float(value))


def select(
    dataset: Data,
    by: str | None = None,
    *,
    fraction: float | None = None,
    threshold: float | Literal["auto"] | None = None,
    keep: Literal["highest", "lowest"] = "highest",
    label: str | None = None,
    seed: int = 0,
) -> Data:
    """Keep the rows with the highest or lowest score, in their order. Of a `DatasetDict`, only "train" is cut.

    Args:
        by: The score column. None picks rows at random. A null or NaN score ranks last in either direction.
            By "forgetting_events", a row that was never learned ranks as the most forgotten.
        fraction: Keep exactly `round(fraction * len(dataset))` rows.
        threshold: Instead, keep the rows that score this or better. For a score of pairs made by `score`,
            "auto" takes the cut that `find_threshold` chooses.
        keep: Which end is better.
        label: A column of classes whose shares `fraction` keeps.
        seed: Breaks ties.

    Example:
        >>> select(Dataset.from_dict({"loss": [0.9, 0.1, 0.5, 0.3]}), "loss", fraction=0.5, keep="lowest")["loss"][:]
        [0.1, 0.3]
    """
    if keep not in ("highest", "lowest"):
        raise ValueError(f"keep must be 'highest' or 'lowest', not {keep!r}.")
    if (fraction is None) == (threshold is None):
        raise ValueError("Give either `fraction`, the share of rows to keep, or `threshold`, the score that they need.")
    if threshold is not None and (by is None or label is not None):
        raise ValueError("`threshold` needs a score column in `by`, and cannot keep the class shares of a `label`.")
    sign = -1 if keep == "highest" else 1

    def cut(split: Dataset) -> Dataset:
        priority = np.zeros(len(split)) if by is None else sign * scores_of(split, by)
        facts: dict[str, Any] = {}
        if threshold is not None:
            value = threshold
            if value == "auto":
                value, facts["mismatched"] = find_threshold(split, scorer_behind(split, str(by)), seed=seed)
            kept = priority <= sign * float(value)
            settings: dict[str, Any] = {"by": by, "threshold": value, "keep": keep}
            reason = f"{by} {'under' if keep == 'highest' else 'over'} {value:g}"
        else:
            assert fraction is not None
            kept = take_best([priority], classes_of(split, label), fraction, np.random.default_rng(seed))
            settings = {"by": by, "fraction": fraction, "keep": keep, "label": label, "seed": seed}
            reason = "not drawn at random" if by is None else f"not among the {keep} {by}"
        return keep_rows(split, kept, recipe.step("select", settings, removed={reason: int((~kept).sum())}, **facts))

    return on_train(dataset, cut)


def scores_of(dataset: Dataset, by: str) -> np.ndarray:
    scores = read_numbers(dataset, by)
    if by == "forgetting_events" and "learned" in dataset.column_names:
        scores[read_numbers(dataset, "learned") == 0] = np.inf
    return scores
