"""The signature in tracking state of format 1. It describes a sample of rows, and can only confirm their order."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from datasets import Dataset

from hf_selection.data.rows import Rows, read_column
from hf_selection.text.arrays import is_string

_ROWS_SAMPLED = 512
_LARGEST_MEAN_BYTES = 1 << 17
_CLOSE_CORRELATION = 0.8


@dataclass(frozen=True)
class LabelPattern:
    sizes: str  # a hash of the classes' sizes
    order: str  # a hash of which rows share a class


@dataclass(frozen=True)
class SampledSignature:
    """Hashes of 512 evenly spaced rows, and of the pattern of all labels.

    Attributes:
        samples: By column, a hash of the sampled values.
        tokens: The number of tokens in each sampled row.
    """

    rows: int
    samples: dict[str, str]
    labels: LabelPattern | None
    tokens: list[int] | None

    def difference(self, dataset: Dataset) -> str | None:
        """How the dataset differs, where that shows."""
        if len(dataset) != self.rows:
            return f"has {len(dataset)} rows, not {self.rows}"
        for name, values in _sample(dataset).items():
            if name in self.samples and self.samples[name] != _hash(repr(values).encode()):
                return f"has other values in {name!r}, or has them in another order"
        labels = _label_pattern(dataset)
        if self.labels and labels and self.labels.sizes == labels.sizes and self.labels.order != labels.order:
            return "has its labels in another order"
        return None

    def require_same_order(self, dataset: Dataset, remedy: str) -> None:
        difference = self.difference(dataset)
        if difference is None and not self._shows_same_order(dataset):
            difference = "has nothing that shows its order to be the same"
        if difference is not None:
            raise ValueError(
                f"Against the one that was trained on, this dataset {difference}. Tracking state in format 1 cannot "
                f"follow rows that moved: pass the tokenized rows as they were trained on. {remedy}"
            )

    def _shows_same_order(self, dataset: Dataset) -> bool:
        sample = _sample(dataset)
        if any(name in self.samples and len(set(map(repr, values))) > 1 for name, values in sample.items()):
            return True
        if self.tokens is None or not np.ptp(self.tokens):
            return False
        sizes = [np.array([len(str(value)) for value in values]) for values in sample.values()]
        varying = [lengths for lengths in (*sizes, np.sum(sizes, axis=0)) if np.ptp(lengths)]
        ranks = [np.searchsorted(np.sort(values), values) for values in (np.array(self.tokens), *varying)]
        needed = max(_CLOSE_CORRELATION, 3 / np.sqrt(len(self.tokens)))
        return len(ranks) > 1 and bool(np.asarray(np.corrcoef(ranks))[0, 1:].max() > needed)


def _sample(dataset: Dataset) -> dict[str, list[object]]:
    table = dataset.data.table
    light = [name for name in table.column_names if table[name].nbytes < _LARGEST_MEAN_BYTES * max(1, len(table))]
    return Rows.of(dataset, light).sample(_ROWS_SAMPLED).to_pydict() if light else {}


def _label_pattern(dataset: Dataset) -> LabelPattern | None:
    for name in ("label", "labels"):
        kind = dataset.data.schema.field(name).type if name in dataset.column_names else pa.null()
        if pa.types.is_integer(kind) or pa.types.is_boolean(kind) or is_string(kind):
            column = read_column(dataset, name)
            classes = pc.index_in(column, value_set=pc.unique(column)).to_numpy().astype(np.int64)
            return LabelPattern(_hash(np.sort(np.bincount(classes)).tobytes()), _hash(classes.tobytes()))
    return None


def _hash(content: bytes) -> str:
    return xxhash.xxh3_64_hexdigest(content)
