"""The rows of a tracker that was told only their number. Its ids are positions, which its labels can confirm."""

import numpy as np
import pyarrow as pa
from datasets import Dataset

from hf_selection.data.columns import ROW_ID
from hf_selection.data.keys import column_keys, combine
from hf_selection.data.rows import read_column

_REMEDY = "Pass the rows in the order of their ids, or give the tracker the dataset itself: `Tracker(dataset)`."


def checked_positions(dataset: Dataset, seen_labels: np.ndarray) -> np.ndarray:
    """Each row's id: its position, or its `row_id` where the labels show that those were the ids.

    Args:
        seen_labels: By id, the class that `update` was given, or -1.

    Raises:
        ValueError: The labels contradict the order, or cannot decide between positions and `row_id`.
    """
    candidates = [np.arange(len(dataset))]
    if ROW_ID in dataset.column_names and pa.types.is_integer(dataset.data.schema.field(ROW_ID).type):
        ids = read_column(dataset, ROW_ID).fill_null(-1).to_numpy()
        is_permutation = np.array_equal(np.sort(ids), candidates[0])
        if is_permutation and not np.array_equal(ids, candidates[0]):
            candidates.append(ids)
    label = next((name for name in ("label", "labels") if name in dataset.column_names), None)
    if label is not None:
        labels = column_keys(dataset, label)
        candidates = [ids for ids in candidates if _are_same_classes(labels, seen_labels[ids])]
    if not candidates:
        raise ValueError(f"This dataset has its labels in another order than `update` was given. {_REMEDY}")
    if len(candidates) > 1:
        raise ValueError(
            f"The rows are not in the order of their `row_id`, and nothing shows which were the ids. {_REMEDY}"
        )
    return candidates[0]


def _are_same_classes(keys: np.ndarray, classes: np.ndarray) -> bool:
    """Whether each value goes with one class. Names may have been turned into numbers, and some merged on the way."""
    seen = classes >= 0
    pairs = combine(keys[seen], classes[seen].astype(np.uint64))
    return len(np.unique(pairs)) == len(np.unique(keys[seen]))
