"""Keeping rows by how they fared in training."""

from functools import reduce
from typing import get_args

import numpy as np
from datasets import Dataset, DatasetDict

from hf_selection.data.arguments import check_choice
from hf_selection.data.defaults import TrackedMethod
from hf_selection.data.fields import require_columns
from hf_selection.data.labels import Labels, labels_of, require_single_labels
from hf_selection.data.rows import read_numbers
from hf_selection.data.splits import on_train
from hf_selection.data.steps import PruneSettings, PruneStep
from hf_selection.selection.dynamics import difficulty, doubted, is_one_pass, suspects, suspects_without_labels
from hf_selection.selection.quotas import classes_to_keep, take_best
from hf_selection.selection.reasons import Reasons, Selection
from hf_selection.selection.select import scores_of

SUSPECT = "suspect label"
UNSEEN = "never seen in training"
_USUAL_REASONS = {
    "soft": "easy, and not drawn",
    "most_forgotten": "less often forgotten",
    "forgotten": "never forgotten",
    "clean": SUSPECT,
}


def prune[Data: (Dataset, DatasetDict)](
    dataset: Data,
    fraction: float | None = None,
    *,
    label: str | None = None,
    method: TrackedMethod = "soft",
    seed: int = 0,
) -> Data:
    """Keep the rows most worth training on, by the columns of `ForgettingCallback`, `Tracker` or `track`.

    Args:
        dataset: Of a `DatasetDict`, only "train" is cut.
        fraction: Keep exactly `round(fraction * len(dataset))` rows. Not for "forgotten" and "clean".
        label: The column of classes. Their shares are kept, and rows with suspect labels are taken last, as are those
            that `check_labels` doubted, if it has run. Without it, those with suspect targets or preferences are,
            which `Likelihood`'s columns tell best.
        method: "soft" draws rows with weight 1 - confidence. "clean" keeps all rows but the suspects.
            "most_forgotten" is the rule of Toneva et al., and "forgotten" that of Liu et al., which keeps only the
            rows forgotten at least once; both can collapse with a pretrained model.
        seed: For the draw, and for ties.

    Returns:
        The rows that stay, in their order.

    Raises:
        ValueError: The arguments do not go together, or the run did not measure what the method needs.
    """
    settings = PruneSettings(fraction=fraction, label=label, method=method, seed=seed)
    check_settings(settings)
    return on_train(dataset, lambda split: selection_by_training(split, settings).kept_rows(split))


def check_settings(settings: PruneSettings) -> None:
    method = settings.method
    check_choice(method, "method", get_args(TrackedMethod))
    if method in ("forgotten", "clean") and settings.fraction is not None:
        raise ValueError(f"Method {method!r} decides by itself how many rows stay. Leave out `fraction`.")
    if method in ("soft", "most_forgotten") and settings.fraction is None:
        raise ValueError("Give `fraction`, the share of rows to keep, such as 0.5.")
    if method == "clean" and settings.label is None:
        raise ValueError("Method 'clean' removes suspect labels, so it needs `label`, the column of classes.")


def selection_by_training(dataset: Dataset, settings: PruneSettings) -> Selection:
    _check_evidence(dataset, settings)
    labels = classes_to_keep(dataset, settings.label)
    doubts = _doubts(dataset, labels, settings)
    suspect = reduce(np.logical_or, doubts.values(), np.zeros(len(dataset), bool))
    rng = np.random.default_rng(settings.seed)
    if settings.method == "clean":
        keep = ~suspect
    elif settings.method == "forgotten":
        keep = read_numbers(dataset, "forgetting_events") > 0
        if settings.label is not None and keep.any():
            keep |= _one_of_each_lost_class(labels, keep, rng)
    else:
        if settings.method == "soft":  # the shortest of exponential waits is a weighted draw without replacement
            priority = rng.exponential(size=len(dataset)) / difficulty(dataset)
        else:
            priority = -scores_of(dataset, "forgetting_events")
        priority[_unseen(dataset)] = np.nan
        assert settings.fraction is not None
        keep = take_best([suspect, priority], labels.classes, settings.fraction, rng)
    reasons = _reasons(dataset, settings, keep, doubts)
    return Selection(reasons, PruneStep(settings=settings, removed=reasons.counts()))


def reasons_by_training(dataset: Dataset, settings: PruneSettings, keep: np.ndarray) -> Reasons:
    """Why `prune` did not keep the other rows."""
    labels = classes_to_keep(dataset, settings.label)
    return _reasons(dataset, settings, keep, _doubts(dataset, labels, settings))


def _reasons(dataset: Dataset, settings: PruneSettings, keep: np.ndarray, doubts: dict[str, np.ndarray]) -> Reasons:
    reasons = Reasons(len(dataset))
    for reason, is_doubted in doubts.items():
        reasons.remove(~keep & is_doubted, reason)
    reasons.remove(~keep & _unseen(dataset), UNSEEN)
    reasons.remove(~keep, _USUAL_REASONS[settings.method])
    return reasons


def _check_evidence(dataset: Dataset, settings: PruneSettings) -> None:
    method = settings.method
    counts_flips = method in ("forgotten", "most_forgotten")
    needed = ["times_seen", "forgetting_events" if counts_flips else "confidence"]
    require_columns(dataset.data.schema, needed, "Add the tracked columns with `ForgettingCallback.add_columns`.")
    if len(dataset) and _unseen(dataset).all():
        raise ValueError("Training saw none of these rows, so nothing tells which to keep. Did it diverge to NaN?")
    if counts_flips and is_one_pass(read_numbers(dataset, "times_seen")):
        raise ValueError(
            f"Method {method!r} counts flips between epochs, and most rows were seen once. "
            "Train for two epochs or more."
        )
    if method == "clean" and settings.label is not None:
        require_single_labels(labels_of(dataset, settings.label), settings.label, "Use `select` by 'margin' instead.")
        scores_of(dataset, "margin")  # which refuses a column without values


def _doubts(dataset: Dataset, labels: Labels, settings: PruneSettings) -> dict[str, np.ndarray]:
    """By reason, the rows that are taken last."""
    if settings.method == "forgotten":
        return {}
    if settings.label is None:
        return {"suspect target": suspects_without_labels(dataset)}
    doubts = {SUSPECT: suspects(dataset, labels.classes)}
    if settings.method != "clean":  # which would remove them all, and the check doubts some rows of any clean set
        doubts["label doubted by the check"] = doubted(dataset, settings.label)
    return doubts


def _unseen(dataset: Dataset) -> np.ndarray:
    return ~(read_numbers(dataset, "times_seen") > 0)


def _one_of_each_lost_class(labels: Labels, keep: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    lost = labels.present & ~np.isin(labels.classes, labels.classes[keep])
    candidates = rng.permutation(np.flatnonzero(lost))
    _, first_of_each = np.unique(labels.classes[candidates], return_index=True)
    chosen = np.zeros(len(keep), bool)
    chosen[candidates[first_of_each]] = True
    return chosen
