"""What the tracked columns say of each row: how hard it is, and whether its label is suspect."""

import numpy as np
from datasets import Dataset

from hf_selection.data import recipe
from hf_selection.data.defaults import SUSPECT
from hf_selection.data.keys import column_keys
from hf_selection.data.rows import read_numbers
from hf_selection.data.steps import CheckStep
from hf_selection.selection.quotas import class_medians
from hf_selection.selection.select import scores_of

_DOUBTFUL = 0.5  # of the class's median confidence
_DOUBTED_ERROR = 0.3  # about what one of the check's three views can give alone
_LITTLE_GAIN = 0.25  # of the median
_SET_ASIDE = 1 / 3
_ROWS_A_PERIOD = 100
_MOST_PERIODS = 50


def suspects(dataset: Dataset, classes: np.ndarray) -> np.ndarray:
    """Rows for which the model preferred another class, and whose label it believed far less than the class's others.

    The second test spares a rare class, most of whose rows lose to the common one.
    """
    suspect = np.zeros(len(dataset), bool)
    if not {"margin", "confidence"} <= set(dataset.column_names):
        return suspect
    confidence = read_numbers(dataset, "confidence")
    known = np.flatnonzero(~np.isnan(confidence))
    usual_at_the_time = class_medians(confidence[known], _periods(dataset, known))
    relative = confidence[known] / np.maximum(usual_at_the_time, 1e-12)
    suspect[known] = relative < _DOUBTFUL * class_medians(relative, classes[known])
    return suspect & (read_numbers(dataset, "margin") < 0)


def doubted(dataset: Dataset, label: str) -> np.ndarray:
    """Rows whose label `check_labels` doubted, if it has run, and that have not taken its suggestion since.

    A model learns a mistake that was made throughout, so such rows are no suspects. They only look hard.
    """
    check = recipe.maker_of(dataset, "label_error")
    is_checked = isinstance(check, CheckStep) and check.settings.label == label
    if not is_checked or not {"label_error", "suggested_label"} <= set(dataset.column_names):
        return np.zeros(len(dataset), bool)
    errors = read_numbers(dataset, "label_error")
    is_mended = (errors >= SUSPECT) & (column_keys(dataset, "suggested_label") == column_keys(dataset, label))
    return (errors >= _DOUBTED_ERROR) & ~is_mended


def suspects_without_labels(dataset: Dataset) -> np.ndarray:
    """Rows that may be hard only because they are wrong, by the best evidence that the columns hold.

    A wrong answer surprises a model in its first words, where a hard one does throughout. Still, the two overlap, so
    without `source_gain` a whole third of the rows is set aside.
    """
    gain, opening, margin, preferred = (
        read_numbers(dataset, name) if name in dataset.column_names else np.full(len(dataset), np.nan)
        for name in ("source_gain", "opening_loss", "margin", "preferred_class")
    )
    if not np.isnan(gain).all():
        return gain < max(0, _LITTLE_GAIN * np.nanmedian(gain))
    if not np.isnan(opening).all():
        return _highest(dataset, opening)
    # A classifier's rare classes would be set aside whole.
    is_no_classifier = "preferred_class" in dataset.column_names and bool(np.isnan(preferred).all())
    return _highest(dataset, -margin) & (margin < 0) & is_no_classifier


def _highest(dataset: Dataset, values: np.ndarray) -> np.ndarray:
    known = np.flatnonzero(~np.isnan(values))
    highest = np.zeros(len(values), bool)
    if len(known):
        adjusted = _as_if_seen_last(values[known], _periods(dataset, known))
        highest[known] = adjusted > np.quantile(adjusted, 1 - _SET_ASIDE)
    return highest


def lowest_margins(dataset: Dataset, suspect: np.ndarray, most: int) -> np.ndarray:
    """The rows whose labels most deserve a check: the suspects first, and among equals the lowest margin.

    In a small set, a wrong label is soon learned by heart. It then is no suspect, but its margin is still the lowest.
    """
    margin = read_numbers(dataset, "margin")
    order = np.lexsort([margin, ~suspect])
    return order[: min(most, np.count_nonzero(~np.isnan(margin)))]


def difficulty(dataset: Dataset) -> np.ndarray:
    """How far each row is from learned, above 0 and up to 1."""
    confidence = read_numbers(dataset, "confidence").astype(np.float64)
    known = np.flatnonzero(~np.isnan(confidence))
    if not len(known):  # `correct` gave only right or wrong
        return np.where(scores_of(dataset, "forgetting_events") > 0, 1, 0.25)
    confidence[known] = _as_if_seen_last(confidence[known], _periods(dataset, known))
    return np.maximum(1 - confidence, 1e-6)


def is_one_pass(times_seen: np.ndarray) -> bool:
    """By the median, as distributed training shows a few rows twice to fill its last batch."""
    seen = times_seen[times_seen > 0]
    return not len(seen) or bool(np.median(seen) <= 1)


def _as_if_seen_last(confidence: np.ndarray, periods: np.ndarray) -> np.ndarray:
    """Give each row the confidence of the row that has its rank among those of the last period."""
    sizes = np.bincount(periods)
    if len(sizes) == 1:
        return confidence
    last = np.sort(confidence[periods == periods.max()])
    starts = np.cumsum(sizes) - sizes
    rank_in_period = np.arange(len(confidence)) - np.repeat(starts, sizes)
    quantiles = (rank_in_period + 0.5) / np.repeat(sizes, sizes)
    adjusted = np.empty(len(confidence))
    adjusted[np.lexsort([confidence, periods])] = last[(quantiles * len(last)).astype(int)]
    return adjusted


def _periods(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """After a single epoch, which of these rows met the model at about the same stage. Otherwise all did."""
    has_steps = {"first_step", "times_seen"} <= set(dataset.column_names)
    if not (len(rows) and has_steps and is_one_pass(read_numbers(dataset, "times_seen"))):
        return np.zeros(len(rows), np.int64)
    steps = read_numbers(dataset, "first_step")[rows]
    fewest = min(4, 1 + len(rows) // 16)
    count = np.clip(len(rows) // _ROWS_A_PERIOD, fewest, _MOST_PERIODS)
    rows_before = np.searchsorted(np.sort(steps), steps)
    return np.unique(rows_before * count // len(rows), return_inverse=True)[1]
