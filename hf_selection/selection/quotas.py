"""Taking an exact number of rows by priority, class by class."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets import Dataset

from hf_selection.core.arguments import check_share
from hf_selection.core.rows import read_column


def classes_of(dataset: Dataset, label: str | None) -> np.ndarray:
    """A class number for each row. Null is a class, and so is each distinct list of labels."""
    if label is None:
        return np.zeros(len(dataset), np.int64)
    column = read_column(dataset, label)
    if pa.types.is_nested(column.type):
        column = pa.chunked_array([[repr(value) for value in column.to_pylist()]], pa.string())
    elif pa.types.is_floating(column.type) and pc.any(pc.not_equal(pc.round(column), column)).as_py():
        raise ValueError(f"Column {label!r} holds fractions, not classes. Leave out `label`, or bin the values first.")
    return pc.index_in(column, value_set=pc.unique(column)).to_numpy().astype(np.int64)


def take_best(
    priorities: list[np.ndarray], classes: np.ndarray, fraction: float, rng: np.random.Generator
) -> np.ndarray:
    """Mark `round(fraction * rows)` rows, in the classes' shares.

    The lowest of the first priority go first, then of the next, then by chance. NaN goes last.
    """
    sizes = np.bincount(classes)
    quotas = _quotas(sizes, round(check_share(fraction, "fraction") * len(classes)), rng)
    keys, keep = [*priorities, rng.random(len(classes))], (quotas == sizes)[classes]
    members = np.argsort(classes.astype(np.min_scalar_type(len(sizes))), kind="stable")  # a radix sort, if narrow
    starts = np.cumsum(sizes) - sizes
    for number in np.flatnonzero((quotas > 0) & (quotas < sizes)):
        keep[_lowest(members[starts[number] :][: sizes[number]], keys, quotas[number])] = True
    return keep


def _lowest(rows: np.ndarray, keys: list[np.ndarray], count: int) -> np.ndarray:
    """The `count` rows that a sort by these keys would put first, found without sorting."""
    if not keys or count == len(rows):
        return rows[:count]
    values = keys[0][rows]
    edge = np.partition(values, count - 1)[count - 1]
    below, tied = (~np.isnan(values), np.isnan(values)) if np.isnan(edge) else (values < edge, values == edge)
    return np.concatenate([rows[below], _lowest(rows[tied], keys[1:], count - int(below.sum()))])


def _quotas(sizes: np.ndarray, total: int, rng: np.random.Generator) -> np.ndarray:
    """Each class's share of the total, by largest remainder."""
    quotas, remainders = np.divmod(sizes * total, max(1, sizes.sum()))
    quotas[np.lexsort([rng.random(len(sizes)), -remainders])[: total - quotas.sum()]] += 1
    return quotas


def class_medians(values: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """For each row, the median of the values in its class (the upper one, of an even number)."""
    sizes = np.bincount(classes)
    return values[np.lexsort([values, classes])][(np.cumsum(sizes) - sizes + sizes // 2)[classes]]
