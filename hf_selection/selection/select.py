"""Keeping rows by one score."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import pyarrow as pa
from datasets import Dataset, DatasetDict

from hf_selection.data.batches import Batch, batch_table
from hf_selection.data.defaults import Direction
from hf_selection.data.rows import as_numbers, read_numbers
from hf_selection.data.splits import on_train
from hf_selection.data.steps import SelectSettings, SelectStep
from hf_selection.scores.pairs import scorer_behind
from hf_selection.selection.quotas import classes_to_keep, take_best
from hf_selection.selection.reasons import Reasons, Selection
from hf_selection.selection.threshold import find_threshold


@dataclass(frozen=True)
class _AtLeast:
    column: str
    value: float

    def __call__(self, batch: Batch) -> list[bool] | pa.Array:
        scores = as_numbers(batch_table(batch, [self.column]).column(0), self.column)
        keep = scores >= self.value
        return pa.array(keep) if isinstance(batch, pa.Table) else keep.tolist()


def at_least(column: str, value: float) -> _AtLeast:
    """A function for `filter(..., batched=True)` that keeps rows whose `column` is `value` or more, and never null.

    Examples:
        >>> scored = Dataset.from_dict({"rouge_recall": [0.5, 0.8, None]})
        >>> scored.filter(at_least("rouge_recall", 0.8), batched=True)["rouge_recall"][:]
        [0.8]
    """
    return _AtLeast(column, float(value))


def select[Data: (Dataset, DatasetDict)](
    dataset: Data,
    by: str | None = None,
    *,
    fraction: float | None = None,
    threshold: float | Literal["auto"] | None = None,
    keep: Direction = "highest",
    label: str | None = None,
    seed: int = 0,
) -> Data:
    """Keep the rows with the highest or lowest score.

    Args:
        dataset: Of a `DatasetDict`, only "train" is cut.
        by: The score column. None picks rows at random. A null or NaN score ranks last in either direction.
            By "forgetting_events", a row that was never learned ranks as the most forgotten.
        fraction: Keep exactly `round(fraction * len(dataset))` rows.
        threshold: Instead, keep the rows that score this or better. For a score of pairs made by `score`,
            "auto" takes the cut that `find_threshold` chooses.
        keep: Which end is better.
        label: A column of classes whose shares `fraction` keeps. No class vanishes, unless fewer rows stay than there
            are classes.
        seed: Breaks ties.

    Returns:
        The rows that stay, in their order.

    Raises:
        ValueError: The arguments do not go together, or the column is missing, holds no numbers, or is all null.

    Examples:
        >>> select(Dataset.from_dict({"loss": [0.9, 0.1, 0.5, 0.3]}), "loss", fraction=0.5, keep="lowest")["loss"][:]
        [0.1, 0.3]
    """
    if keep not in get_args(Direction):
        raise ValueError(f"keep must be 'highest' or 'lowest', not {keep!r}.")
    if (fraction is None) == (threshold is None):
        raise ValueError("Give either `fraction`, the share of rows to keep, or `threshold`, the score that they need.")
    if threshold is not None and (by is None or label is not None):
        raise ValueError("`threshold` needs a score column in `by`, and cannot keep the class shares of a `label`.")

    def cut(split: Dataset) -> Dataset:
        mismatched = None
        if threshold is None:
            settings = SelectSettings(by=by, fraction=fraction, keep=keep, label=label, seed=seed)
        elif threshold == "auto":
            value, mismatched = find_threshold(split, scorer_behind(split, str(by)), seed=seed)
            settings = SelectSettings(by=by, threshold=value, keep=keep)
        else:
            settings = SelectSettings(by=by, threshold=float(threshold), keep=keep)
        return selection_by_score(split, settings, mismatched).kept_rows(split)

    return on_train(dataset, cut)


def selection_by_score(dataset: Dataset, settings: SelectSettings, mismatched: float | None = None) -> Selection:
    sign = -1 if settings.keep == "highest" else 1
    priority = np.zeros(len(dataset)) if settings.by is None else sign * scores_of(dataset, settings.by)
    if settings.threshold is not None:
        keep = priority <= sign * settings.threshold
    else:
        assert settings.fraction is not None
        classes = classes_to_keep(dataset, settings.label).classes
        keep = take_best([priority], classes, settings.fraction, np.random.default_rng(settings.seed))
    reasons = reasons_by_score(dataset, settings, keep)
    return Selection(reasons, SelectStep(settings=settings, removed=reasons.counts(), mismatched=mismatched))


def reasons_by_score(dataset: Dataset, settings: SelectSettings, keep: np.ndarray) -> Reasons:
    """Why `select` did not keep the other rows."""
    if settings.by is None:
        reason = "not drawn at random"
    elif settings.threshold is None:
        reason = f"not among the {settings.keep} {settings.by}"
    else:
        reason = f"{settings.by} {'under' if settings.keep == 'highest' else 'over'} {settings.threshold:g}"
    reasons = Reasons(len(dataset))
    if settings.by in dataset.column_names:
        reasons.remove(~keep & np.isnan(read_numbers(dataset, str(settings.by))), f"no {settings.by}")
    reasons.remove(~keep, reason)
    return reasons


def scores_of(dataset: Dataset, by: str) -> np.ndarray:
    """A score column as it ranks.

    Raises:
        ValueError: No row has a score.
    """
    scores = read_numbers(dataset, by)
    if len(scores) and np.isnan(scores).all():
        hint = " Without logits, as under TRL's fused head, there is none: use 'confidence'." if by == "margin" else ""
        raise ValueError(f"Column {by!r} is null or NaN in every row, so it cannot tell which rows to keep.{hint}")
    if by == "forgetting_events" and "learned" in dataset.column_names:
        scores[read_numbers(dataset, "learned") == 0] = np.inf
    return scores
