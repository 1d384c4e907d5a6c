"""Making new datasets from old ones, with the user's rows, features and format intact."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import xxhash
from datasets import Dataset, DatasetDict, Features, IterableDataset, IterableDatasetDict
from datasets.fingerprint import Hasher
from datasets.table import InMemoryTable, concat_tables

from hf_selection.core import recipe
from hf_selection.core.files import table_bytes
from hf_selection.core.rows import Rows, storage_positions

Data = TypeVar("Data", Dataset, DatasetDict)
ROW_ID = "row_id"


def refuse_overwrite(dataset: Dataset | IterableDataset, names: Iterable[str]) -> None:
    """A column that one of our calls made may be made again; one of the user's may not."""
    for name in names:
        if name in (dataset.column_names or []) and recipe.maker_of(dataset, name) is None:
            raise ValueError(f"The dataset already has a column {name!r}. Rename or remove it first.")


def with_columns(dataset: Dataset, columns: dict[str, Any], *steps: recipe.Step) -> Dataset:
    """The dataset with these columns added or replaced, and the steps recorded. No other column is copied."""
    table = pa.table(columns)
    fingerprint = Hasher.hash([dataset._fingerprint, digest(table), steps])
    positions = storage_positions(dataset)
    if positions is not None:
        # `add_column` would rewrite a shuffled or filtered dataset. The new values go to the stored rows instead,
        # unless one stored row stands for several.
        sources = np.full(dataset.data.num_rows, -1)
        sources[positions] = np.arange(len(positions))
        if np.count_nonzero(sources >= 0) == len(positions):
            table = table.take(pa.array(sources, mask=sources < 0))
        else:
            dataset = dataset.flatten_indices(keep_in_memory=True)
    info = dataset.info.copy()
    for name, feature in Features.from_arrow_schema(table.schema).items():
        if name not in info.features or dataset.data.schema.field(name).type != table.schema.field(name).type:
            info.features[name] = feature
    recipe.record(info, *steps)
    if dataset.data.num_rows and (others := [name for name in dataset.column_names if name not in columns]):
        data = concat_tables([dataset.data.select(others), InMemoryTable(table)], axis=1).select(list(info.features))
    else:
        merged = {name: (table if name in columns else dataset.data)[name] for name in info.features}
        data = InMemoryTable(pa.table(merged))
    result = Dataset(data, info=info, split=dataset.split, indices_table=dataset._indices, fingerprint=fingerprint)
    added = [name for name in columns if name not in dataset.column_names]
    formatted = dataset._format_columns and [*dataset._format_columns, *added]
    result.set_format(dataset._format_type, formatted, dataset._output_all_columns, **dataset._format_kwargs)
    return result


def row_ids(dataset: Dataset) -> dict[str, np.ndarray]:
    """The `row_id` column, unless the dataset has one."""
    return {} if ROW_ID in dataset.column_names else {ROW_ID: np.arange(len(dataset))}


def keep_rows(dataset: Dataset, keep: np.ndarray, *steps: recipe.Step) -> Dataset:
    """The rows where `keep` is true, in their order, with the steps recorded."""
    if not len(dataset):
        dataset = dataset.select_columns(dataset.column_names)  # `select` would hand back the caller's own object
    fingerprint = Hasher.hash([dataset._fingerprint, xxhash.xxh3_128_hexdigest(np.packbits(keep).data), steps])
    result = dataset.select(
        range(len(keep)) if keep.all() else np.flatnonzero(keep).tolist(), new_fingerprint=fingerprint
    )
    recipe.record(result.info, *steps)
    return result


def train_split(data: Dataset | DatasetDict) -> Dataset:
    if isinstance(data, IterableDataset | IterableDatasetDict):
        raise TypeError(
            "This needs all rows at once, which a stream cannot give. Load them without `streaming=True`, "
            "or cut the stream by a score with `stream.filter(hfs.at_least(column, value), batched=True)`."
        )
    if not isinstance(data, Dataset | DatasetDict):
        raise TypeError(f"Expected a datasets.Dataset or DatasetDict, not {type(data).__name__}.")
    if isinstance(data, DatasetDict) and "train" not in data:
        raise ValueError(f"No 'train' split among {', '.join(map(repr, data))}. Pass the split to work on by itself.")
    return data["train"] if isinstance(data, DatasetDict) else data


def splits_of(data: Dataset | DatasetDict) -> dict[str, Dataset]:
    return {"train": data} if isinstance(data, Dataset) else {str(name): split for name, split in data.items()}


def on_train(data: Data, change: Callable[[Dataset], Dataset]) -> Data:
    """Change a dataset, or the train split of several. The other splits gain its new columns, null."""
    before = train_split(data)
    after = change(before)
    if isinstance(data, Dataset):
        return after
    added = [field for field in after.data.schema if field.name not in before.column_names]
    steps = recipe.steps_of(after)[len(recipe.steps_of(before)) :]

    def widened(split: Dataset) -> Dataset:
        missing = [field for field in added if field.name not in split.column_names]
        columns = {field.name: pa.nulls(len(split), field.type) for field in missing}
        columns |= row_ids(split) if ROW_ID in columns else {}
        return with_columns(split, columns, *steps) if columns else split

    return DatasetDict({name: after if name == "train" else widened(split) for name, split in data.items()})


def digest(table: pa.Table) -> str:
    return xxhash.xxh3_128_hexdigest(table_bytes(table))


def content_digest(dataset: Dataset) -> str:
    """A hash of a dataset's rows. Its fingerprint is random after a `map` with a function that cannot be hashed."""
    rows = Rows.of(dataset, dataset.column_names)
    return Hasher.hash([digest(rows.take(piece)) for piece in rows.pieces(1 << 24, any_order=False)])


def with_reasons(dataset: Dataset, reasons: np.ndarray) -> Dataset:
    """The rows that have a reason to go, with that reason in a column."""
    name = "reason"
    while name in dataset.column_names:
        name = f"removal_{name}"
    return with_columns(keep_rows(dataset, reasons != ""), {name: pa.array(reasons[reasons != ""], pa.string())})
