"""Making new datasets from old ones, with the user's rows, features and format intact."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa
import xxhash
from datasets import Dataset, Features, IterableDataset
from datasets.features.features import FeatureType
from datasets.table import ConcatenationTable, InMemoryTable, Table, concat_tables

from hf_selection.data import recipe
from hf_selection.data.digests import digest, table_digest
from hf_selection.data.fields import path_of, with_field
from hf_selection.data.rows import Rows, read_column, storage_positions
from hf_selection.data.steps import Step
from hf_selection.text.arrays import Column

ROW_ID = "row_id"


def refuse_overwrite(dataset: Dataset | IterableDataset, names: Iterable[str]) -> None:
    """A column that one of our calls made may be made again; one of the user's may not."""
    present = set(dataset.column_names or [])
    for name in names:
        if name in present and recipe.maker_of(dataset, name) is None:
            raise ValueError(f"The dataset already has a column {name!r}. Rename or remove it first.")


def row_ids(dataset: Dataset) -> dict[str, Column]:
    """The `row_id` column, unless the dataset has one."""
    return {} if ROW_ID in dataset.column_names else {ROW_ID: pa.array(np.arange(len(dataset)))}


def with_columns(
    dataset: Dataset,
    columns: Mapping[str, Column | np.ndarray],
    *steps: Step,
    features: Mapping[str, FeatureType] | None = None,
) -> Dataset:
    """The dataset with these columns added or replaced, and the steps recorded. No other column is copied.

    Args:
        features: For those of the columns whose type does not tell all, such as a `ClassLabel`.
    """
    if not columns:
        return with_steps(dataset, *steps)
    new = _as_table(dataset, columns)
    fingerprint = _fingerprint(dataset, table_digest(new), steps)
    dataset, new = _in_storage_order(dataset, new)

    info = dataset.info.copy()
    info.features = _features_with(dataset, new.schema)
    info.features.update(features or {})
    recipe.record(info, steps, fingerprint)
    data = _table_with(dataset.data, new, list(info.features))
    result = Dataset(data, info=info, split=dataset.split, indices_table=dataset._indices, fingerprint=fingerprint)
    _copy_format(dataset, result)
    return result


def keep_rows(dataset: Dataset, keep: np.ndarray, *steps: Step) -> Dataset:
    """The rows where `keep` is true, in their order, with the steps recorded."""
    fingerprint = _fingerprint(dataset, xxhash.xxh3_128_hexdigest(np.packbits(keep).data), steps)
    data = dataset.data
    indices = dataset._indices
    if not keep.any():
        data = InMemoryTable(data.table.slice(0, 0))
        indices = None
    elif not keep.all():  # as `Dataset.select` does, but without a Python integer for each row
        positions = storage_positions(dataset)
        kept = np.flatnonzero(keep) if positions is None else positions[keep]
        indices = InMemoryTable(pa.table({"indices": kept.astype(np.uint64)}))
    info = dataset.info.copy()
    recipe.record(info, steps, fingerprint)
    result = Dataset(data, info=info, split=dataset.split, indices_table=indices, fingerprint=fingerprint)
    _copy_format(dataset, result)
    return result


def with_part(dataset: Dataset, part: Dataset, is_in_part: np.ndarray, changed: Sequence[str] = ()) -> Dataset:
    """All rows, with the columns and steps that some of them have gained. For the other rows, those are null.

    Args:
        changed: Columns that the part has changed. The other rows keep their own values of these.
    """
    steps = recipe.steps_since(dataset, part)
    places = np.cumsum(is_in_part) - 1
    names = [name for step in steps for name in step.columns]
    columns = {name: read_column(part, name).take(pa.array(places, mask=~is_in_part)) for name in names}
    for name in changed:
        columns[name] = patched(read_column(dataset, name), np.flatnonzero(is_in_part), read_column(part, name))
    return with_columns(dataset, columns, *steps, features={name: part.features[name] for name in names})


def patched(column: pa.ChunkedArray, rows: np.ndarray, values: Column) -> pa.ChunkedArray:
    """The column with these values in these rows."""
    kind = pa.string() if pa.types.is_null(column.type) else column.type
    old_then_new = pa.concat_tables(pa.table({"values": part.cast(kind)}) for part in (column, values))
    places = np.arange(len(column))
    places[rows] = len(column) + np.arange(len(rows))
    return Rows(old_then_new).take(places).column(0)


def with_steps(dataset: Dataset, *steps: Step) -> Dataset:
    """The dataset with these steps recorded."""
    return keep_rows(dataset, np.ones(len(dataset), bool), *steps)


def stream_features(stream: IterableDataset, new: pa.Schema) -> Features | None:
    """The features of a stream with these columns added, if it has any features."""
    if stream.features is None:
        return None
    features = Features(stream.features)
    features.update(Features.from_arrow_schema(new))
    return features


def _fingerprint(dataset: Dataset, change: str, steps: Iterable[Step]) -> str:
    return digest(dataset._fingerprint, change, list(steps))


def _as_table(dataset: Dataset, columns: Mapping[str, Column | np.ndarray]) -> pa.Table:
    """The columns by their top-level names: a field that is named with dots is put back into its objects."""
    top_level: dict[str, Column] = {}
    for name, values in columns.items():
        column, *fields = path_of(dataset.data.schema, name) or [name]
        if fields:
            objects = top_level[column] if column in top_level else read_column(dataset, column)
            values = with_field(objects, fields, values)
        top_level[column] = values
    return pa.table(top_level)


def _in_storage_order(dataset: Dataset, new: pa.Table) -> tuple[Dataset, pa.Table]:
    """Line the new values up with the stored rows. `add_column` would rewrite a shuffled or filtered dataset."""
    positions = storage_positions(dataset)
    if positions is None:
        return dataset, new
    sources = np.full(dataset.data.num_rows, -1)
    sources[positions] = np.arange(len(positions))
    repeats_rows = np.count_nonzero(sources >= 0) < len(positions)
    if repeats_rows:
        return dataset.flatten_indices(keep_in_memory=True), new
    return dataset, new.take(pa.array(sources, mask=sources < 0))


def _features_with(dataset: Dataset, new: pa.Schema) -> Features:
    """A replaced column keeps its feature, such as the names of its classes, as long as its type stays."""
    features = Features(dataset.features)
    for name, feature in Features.from_arrow_schema(new).items():
        keeps_its_type = name in features and dataset.data.schema.field(name).type == new.field(name).type
        if not keeps_its_type:
            features[name] = feature
    return features


def _table_with(old: Table, new: pa.Table, order: list[str]) -> Table:
    """Both tables' columns. Those on disk stay there, also when the result is pickled for a worker."""
    replaced = [name for name in new.column_names if name in old.schema.names]
    if not old.num_rows or len(replaced) == old.num_columns:
        columns = dict(zip(old.column_names, old.columns)) | dict(zip(new.column_names, new.columns))
        return InMemoryTable(pa.table(columns))
    if isinstance(old, ConcatenationTable):  # `datasets` cannot add a column beside a last block without rows
        old = ConcatenationTable(old.table, [blocks for blocks in old.blocks if len(blocks[0])])
    if not replaced:
        return concat_tables([old, InMemoryTable(new)], axis=1)
    return concat_tables([old.drop(replaced), InMemoryTable(new)], axis=1).select(order)


def _copy_format(original: Dataset, result: Dataset) -> None:
    """Where the format names some columns, it gains the new ones."""
    formatting = original.format
    names_all_columns = formatting["columns"] == original.column_names
    if formatting["type"] is None and names_all_columns:
        return
    added = result.column_names[original.num_columns :]
    columns = None if names_all_columns else [*formatting["columns"], *added]
    result.set_format(formatting["type"], columns, formatting["output_all_columns"], **formatting["format_kwargs"])
