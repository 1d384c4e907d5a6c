"""Keeping rows by how they fared in training."""

from typing import Literal, get_args

import numpy as np
from datasets import Dataset

from hf_selection.core import recipe
from hf_selection.core.columns import Data, keep_rows, on_train
from hf_selection.core.rows import read_numbers, require_columns
from hf_selection.selection.quotas import class_medians, classes_of, take_best
from hf_selection.selection.select import scores_of

Method = Literal["soft", "most_forgotten", "forgotten", "clean"]
SUSPECT = "suspect label"
UNSEEN = "never seen in training"
_REASONS = {"soft": "easy, and not drawn", "most_forgotten": "less often forgotten", "forgotten": "never forgotten"}
_DOUBTFUL = 0.5  # of the class's median confidence
_ROWS_A_PERIOD, _MOST_PERIODS = 100, 50


def prune(
    dataset: Data, fraction: float | None = None, *, label: str | None = None, method: Method = "soft", seed: int = 0
) -> Data:
    """Keep the rows most worth training on, by the columns of `ForgettingCallback`.

    Of a `DatasetDict`, only "train" is cut.

    Args:
        fraction: Keep exactly `round(fraction * len(dataset))` rows. Not for "forgotten" and "clean".
        label: The column of classes. Their shares are kept, and rows with suspect labels are taken last.
        method: "soft" draws rows with weight 1 - confidence. "clean" keeps all rows but the suspects.
            "most_forgotten" is the rule of Toneva et al., and "forgotten" that of Liu et al., which keeps only the
            rows forgotten at least once; both can collapse with a pretrained model.
        seed: For the draw, and for ties.
    """

    def cut(split: Dataset) -> Dataset:
        reasons, step = reasons_to_prune(split, fraction, label, method, seed)
        return keep_rows(split, reasons == "", step)

    return on_train(dataset, cut)


def check_method(method: str, fraction: float | None, label: str | None) -> None:
    if method not in get_args(Method):
        raise ValueError(f"method must be one of {', '.join(map(repr, get_args(Method)))}, not {method!r}.")
    if method in ("forgotten", "clean") and fraction is not None:
        raise ValueError(f"Method {method!r} decides by itself how many rows stay. Leave out `fraction`.")
    if method in ("soft", "most_forgotten") and fraction is None:
        raise ValueError("Give `fraction`, the share of rows to keep, such as 0.5.")
    if method == "clean" and label is None:
        raise ValueError("Method 'clean' removes suspect labels, so it needs `label`, the column of classes.")


def reasons_to_prune(
    dataset: Dataset, fraction: float | None, label: str | None, method: Method, seed: int
) -> tuple[np.ndarray, recipe.Step]:
    """Why each row goes, or "" where it stays; and the step for the recipe."""
    check_method(method, fraction, label)
    needed = ["times_seen", "forgetting_events"] if "forgotten" in method else ["times_seen", "confidence"]
    require_columns(dataset.column_names, needed, "Add the tracked columns with `ForgettingCallback.add_columns`.")
    looks, classes, rng = read_numbers(dataset, "times_seen"), classes_of(dataset, label), np.random.default_rng(seed)
    if "forgotten" in method and _is_one_pass(looks):
        raise ValueError(
            f"Method {method!r} counts flips between looks, and most rows were seen once. Train for two epochs or more."
        )
    unseen = ~(looks > 0)
    suspect = suspects(dataset, classes) if label is not None else np.zeros(len(dataset), bool)
    if method == "clean":
        keep = ~suspect
    elif method == "forgotten":
        keep, suspect = read_numbers(dataset, "forgetting_events") > 0, np.zeros(len(dataset), bool)
    else:
        if method == "soft":  # the shortest of exponential waits is a weighted draw without replacement
            priority = rng.exponential(size=len(dataset)) / _weights(dataset)
        else:
            priority = -scores_of(dataset, "forgetting_events")
        assert fraction is not None
        keep = take_best([suspect, np.where(unseen, np.nan, priority)], classes, fraction, rng)
    names = np.array(["", SUSPECT, UNSEEN, _REASONS.get(method, "")], object)
    reasons = names[np.select([keep, suspect, unseen], [0, 1, 2], 3)]
    settings = {"fraction": fraction, "label": label, "method": method, "seed": seed}
    return reasons, recipe.step("prune", settings, removed=recipe.count_reasons(reasons))


def suspects(dataset: Dataset, classes: np.ndarray) -> np.ndarray:
    """Rows for which the model preferred another class, and whose label it believed far less than the class's others.

    The second test spares a rare class, most of whose rows lose to the common one.
    """
    suspect = np.zeros(len(dataset), bool)
    if not {"margin", "confidence"} <= set(dataset.column_names):
        return suspect
    confidence = read_numbers(dataset, "confidence")
    known = np.flatnonzero(~np.isnan(confidence))
    relative = confidence[known] / np.maximum(class_medians(confidence[known], _periods(dataset, known)), 1e-12)
    suspect[known] = relative < _DOUBTFUL * class_medians(relative, np.unique(classes[known], return_inverse=True)[1])
    return suspect & (read_numbers(dataset, "margin") < 0)


def _weights(dataset: Dataset) -> np.ndarray:
    confidence = read_numbers(dataset, "confidence").astype(np.float64)
    known = np.flatnonzero(~np.isnan(confidence))
    if not len(known):  # `correct` gave only right or wrong
        return np.where(scores_of(dataset, "forgetting_events") > 0, 1, 0.25)
    periods = _periods(dataset, known)
    # A row seen early is given the confidence of the row at its rank among those seen last.
    last, sizes = np.sort(confidence[known][periods == periods.max()]), np.bincount(periods)
    if len(sizes) > 1:
        order = np.lexsort([confidence[known], periods])
        ranks = (np.arange(len(known)) - np.repeat(np.cumsum(sizes) - sizes, sizes) + 0.5) / np.repeat(sizes, sizes)
        confidence[known[order]] = last[(ranks * len(last)).astype(int)]
    return np.maximum(1 - confidence, 1e-6)


def _is_one_pass(looks: np.ndarray) -> bool:
    """By the median, as distributed training shows a few rows twice to fill its last batch."""
    seen = looks[looks > 0]
    return not len(seen) or bool(np.median(seen) <= 1)


def _periods(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """After a single epoch, which of these rows met the model at about the same stage. Otherwise all did."""
    has_steps = {"first_step", "times_seen"} <= set(dataset.column_names)
    if not (len(rows) and has_steps and _is_one_pass(read_numbers(dataset, "times_seen"))):
        return np.zeros(len(rows), np.int64)
    steps = read_numbers(dataset, "first_step")[rows]
    count = np.clip(len(rows) // _ROWS_A_PERIOD, min(4, 1 + len(rows) // 16), _MOST_PERIODS)
    return np.unique(np.searchsorted(np.sort(steps), steps) * count // len(rows), return_inverse=True)[1]
