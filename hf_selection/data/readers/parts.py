"""Batches that were read apart, joined into splits with the same columns and types."""

import contextlib
import itertools
from collections import defaultdict
from pathlib import Path

import pyarrow as pa
from datasets import ClassLabel, Dataset, DatasetInfo, Features, Json, List
from datasets.features.features import FeatureType
from datasets.table import MemoryMappedTable, concat_tables

from hf_selection.data.classes import class_names, renumbered
from hf_selection.data.fields import folded
from hf_selection.data.readers.cells import UNNAMED
from hf_selection.data.readers.options import ReadOptions
from hf_selection.data.readers.values import mixed_chats, mixed_column, python_values
from hf_selection.text.arrays import is_chat, is_string


class Parts:
    """Keeps batches on disk, each column under the spelling that its name first had."""

    def __init__(self, scratch: Path, options: ReadOptions) -> None:
        self._scratch = scratch
        self._options = options
        self._numbers = itertools.count()

    def store(self, table: pa.Table) -> MemoryMappedTable:
        file = str(self._scratch / f"{next(self._numbers)}.arrow")
        with pa.ipc.new_stream(file, table.schema) as writer:
            writer.write_table(table)
        return MemoryMappedTable.from_file(file)

    def joined(self, parts_by_split: dict[str, list[MemoryMappedTable]]) -> dict[str, Dataset]:
        spellings: dict[str, str] = {}
        splits = {name: [_Part(part, spellings) for part in parts] for name, parts in parts_by_split.items()}
        features = self._common_features([part for parts in splits.values() for part in parts])
        datasets = {}
        for name, parts in splits.items():
            with_rows = [part for part in parts if len(part.stored)] or parts[:1]
            table = concat_tables([self._conformed(part, features) for part in with_rows])
            datasets[name] = Dataset(table, DatasetInfo(features=features), fingerprint=f"{self._scratch.name}-{name}")
        return datasets

    def _common_features(self, parts: list[_Part]) -> Features:
        holders = defaultdict(list)
        for part in parts:
            for name in part.columns:
                holders[name].append(part)
        features = Features()
        for name, having in holders.items():
            with_values = [part for part in having if part.columns[name].null_count < len(part.stored)]
            if with_values or not name.startswith(UNNAMED):  # else a delimiter ended each line
                features[name] = self._common_feature(name, with_values or having[:1])
        return features

    def _common_feature(self, name: str, parts: list[_Part]) -> FeatureType:
        features = [part.features[name] for part in parts]
        types = list(dict.fromkeys(part.columns[name].type for part in parts))
        declared = [feature.names for feature in features if isinstance(feature, ClassLabel)]
        if declared and all(map(pa.types.is_integer, types)):
            return ClassLabel(names=list(dict.fromkeys(itertools.chain.from_iterable(declared))))
        if len(types) == 1:
            return features[0]
        if any(map(is_chat, types)) and all(is_chat(one) or one == pa.list_(pa.null()) for one in types):
            return List(Json())
        kind = pa.string() if self._options.is_wanted(name) else pa.json_()
        with contextlib.suppress(pa.ArrowException):
            schemas = [pa.schema({name: one}) for one in types]
            unified = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
            for part in parts:
                part.columns[name].cast(unified)  # which fails for a whole number that a float cannot hold
            kind = unified
        return Features.from_arrow_schema(pa.schema({name: kind}))[name]

    def _conformed(self, part: _Part, features: Features) -> MemoryMappedTable:
        if part.features == features and part.stored.column_names == list(features):
            return part.stored
        schema = features.arrow_schema
        columns = [part.column_as(field, features[field.name]) for field in schema]
        return self.store(pa.table(columns, schema=schema))


class _Part:
    def __init__(self, stored: MemoryMappedTable, spellings: dict[str, str]) -> None:
        self.stored = stored
        own = set(stored.column_names)
        names = []
        for name in stored.column_names:
            first_spelling = spellings.setdefault(folded(name), name)
            names.append(name if first_spelling in own else first_spelling)
            own.add(names[-1])
        self.columns = dict(zip(names, stored.columns))
        self.features = dict(zip(names, Features.from_arrow_schema(stored.schema).values()))

    def column_as(self, field: pa.Field, feature: object) -> pa.Array | pa.ChunkedArray:
        column = self.columns.get(field.name)
        if column is None or column.null_count == len(column):
            return pa.nulls(len(self.stored), field.type)
        own = self.features[field.name]
        if isinstance(own, ClassLabel):
            if isinstance(feature, ClassLabel):
                return renumbered(column, own.names, feature.names)
            column = class_names(column, own.names)  # another file has the names as text
        if is_chat(field.type) and column.type != field.type:
            return mixed_chats(column.to_pylist())
        is_mixed = isinstance(field.type, pa.JsonType) or (is_string(field.type) and not is_string(column.type))
        if column.type != field.type and is_mixed:
            return mixed_column(python_values(column), as_text=is_string(field.type))
        return column.cast(field.type)
