"""Taking an exact number of rows by priority, class by class."""

import numpy as np
from datasets import Dataset

from hf_selection.data.arguments import check_fraction
from hf_selection.data.labels import Labels, labels_of


def classes_to_keep(dataset: Dataset, label: str | None) -> Labels:
    """The classes whose shares a selection keeps. Without a label, all rows are of one class.

    Raises:
        ValueError: The column holds no classes.
    """
    if label is None:
        return Labels(np.zeros(len(dataset), np.int64), [""])
    labels = labels_of(dataset, label)
    if labels.has_lists and len(labels.names) > len(dataset) / 2:
        raise ValueError(
            f"Column {label!r} holds lists, most of which occur once, so it has no classes whose shares could be kept. "
            "Leave out `label`."
        )
    return labels


def take_best(
    priorities: list[np.ndarray], classes: np.ndarray, fraction: float, rng: np.random.Generator
) -> np.ndarray:
    """Mark `round(fraction * rows)` rows, in the classes' shares, and of each class at least one if that many stay.

    The lowest of the first priority go first, then of the next, then by chance. NaN goes last.

    Args:
        classes: As in `Labels`. The rows without a label keep their share too.
    """
    groups = classes + 1
    sizes = np.bincount(groups, minlength=1)
    quotas = _quotas(sizes, round(check_fraction(fraction, "fraction") * len(groups)), rng)
    keys = [*priorities, rng.random(len(groups))]
    keep = (quotas == sizes)[groups]
    narrow_groups = groups.astype(np.min_scalar_type(len(sizes)))  # which NumPy sorts in linear time
    members = np.argsort(narrow_groups, kind="stable")
    ends = np.cumsum(sizes)
    for group in np.flatnonzero((quotas > 0) & (quotas < sizes)):
        rows = members[ends[group] - sizes[group] : ends[group]]
        keep[_lowest(rows, keys, quotas[group])] = True
    return keep


def _lowest(rows: np.ndarray, keys: list[np.ndarray], count: int) -> np.ndarray:
    """The `count` rows that a sort by these keys would put first, found without sorting."""
    if not keys or count == len(rows):
        return rows[:count]
    values = keys[0][rows]
    edge = np.partition(values, count - 1)[count - 1]
    if np.isnan(edge):
        tied = np.isnan(values)
        below = ~tied
    else:
        tied = values == edge
        below = values < edge
    still_needed = count - int(below.sum())
    return np.concatenate([rows[below], _lowest(rows[tied], keys[1:], still_needed)])


def _quotas(sizes: np.ndarray, total: int, rng: np.random.Generator) -> np.ndarray:
    """Each group's share of the total, by largest remainder. Group 0 is no class, and so may get nothing."""
    exact = sizes * total / max(1, sizes.sum())
    quotas, remainders = np.divmod(sizes * total, max(1, sizes.sum()))
    lots = np.r_[0, rng.random(len(sizes) - 1)]
    is_class = (sizes > 0) & (np.arange(len(sizes)) > 0)
    would_vanish = is_class & (quotas == 0)
    first_served = np.lexsort([lots, -remainders, ~would_vanish])
    quotas[first_served[: total - quotas.sum()]] += 1
    if total < is_class.sum():
        return quotas
    for group in np.flatnonzero(is_class & (quotas == 0)):
        surplus = np.where(quotas > is_class, (quotas - exact) / np.maximum(sizes, 1), -np.inf)
        quotas[np.argmax(surplus)] -= 1
        quotas[group] = 1
    return quotas


def class_medians(values: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """For each row, the median of the values in its class (the upper one, of an even number)."""
    groups = classes - classes.min(initial=0)
    sizes = np.bincount(groups)
    starts = np.cumsum(sizes) - sizes
    by_class_and_value = values[np.lexsort([values, groups])]
    return by_class_and_value[(starts + sizes // 2)[groups]]
