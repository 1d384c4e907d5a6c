"""A dataset or a dictionary of them. Only the train split is ever cut or changed."""

from collections.abc import Callable

import pyarrow as pa
from datasets import Dataset, DatasetDict, IterableDataset, IterableDatasetDict

from hf_selection.data import recipe
from hf_selection.data.arguments import quoted
from hf_selection.data.columns import ROW_ID, row_ids, with_columns


def train_split(data: Dataset | DatasetDict) -> Dataset:
    """The dataset itself, or the train split of several.

    Raises:
        TypeError: It is a stream, or no dataset.
        ValueError: There are splits, but none is called "train".
    """
    if isinstance(data, Dataset):
        return data
    if isinstance(data, IterableDataset | IterableDatasetDict):
        raise TypeError(
            "This needs all rows at once, which a stream cannot give. Load them without `streaming=True`, "
            "or cut the stream by a score with `stream.filter(hfs.at_least(column, value), batched=True)`."
        )
    if not isinstance(data, DatasetDict):
        raise TypeError(f"Expected a datasets.Dataset or DatasetDict, not {type(data).__name__}.")
    if "train" not in data:
        raise ValueError(f"No 'train' split among {quoted(data)}. Pass the split to work on by itself.")
    return data["train"]


def splits_of(data: Dataset | DatasetDict) -> dict[str, Dataset]:
    if isinstance(data, Dataset):
        return {"train": data}
    return {str(name): split for name, split in data.items()}


def dataset_dict(splits: dict[str, Dataset]) -> DatasetDict:
    return DatasetDict(splits.items())


def like[Data: (Dataset, DatasetDict)](data: Data, splits: dict[str, Dataset]) -> Data:
    """The splits as a dictionary if the data is one, and else the only one."""
    return splits["train"] if isinstance(data, Dataset) else dataset_dict(splits)


def on_train[Data: (Dataset, DatasetDict)](data: Data, change: Callable[[Dataset], Dataset]) -> Data:
    """Change a dataset, or the train split of several."""
    return with_train(data, change(train_split(data)))


def with_train[Data: (Dataset, DatasetDict)](data: Data, train: Dataset) -> Data:
    """The data with another train split. The others gain its new columns, null, so that all can be saved together."""
    if isinstance(data, Dataset):
        return train
    before = train_split(data)
    old_names = set(before.column_names)
    added = [field for field in train.data.schema if field.name not in old_names]
    steps = recipe.steps_since(before, train)

    def widened(split: Dataset) -> Dataset:
        present = set(split.column_names)
        columns = {field.name: pa.nulls(len(split), field.type) for field in added if field.name not in present}
        if ROW_ID in columns:
            columns |= row_ids(split)
        features = {name: train.features[name] for name in columns}
        return with_columns(split, columns, *steps, features=features) if columns else split

    return dataset_dict({name: train if name == "train" else widened(split) for name, split in splits_of(data).items()})
