"""Batches that were read apart, joined into splits with the same columns and types."""

from pathlib import Path

import pyarrow as pa
from datasets import Dataset, DatasetDict, DatasetInfo, Features
from datasets.table import MemoryMappedTable, concat_tables

from hf_selection.inputs.delimited import UNNAMED
from hf_selection.inputs.records import as_strings


def stored(table: pa.Table, file: Path) -> MemoryMappedTable:
    with pa.ipc.new_stream(str(file), table.schema) as writer:
        writer.write_table(table)
    return MemoryMappedTable.from_file(str(file))


def joined_splits(parts: dict[str, list[MemoryMappedTable]], fingerprint: str) -> DatasetDict:
    schema = _common_schema([part for tables in parts.values() for part in tables])
    splits = DatasetDict()
    for name, tables in parts.items():
        table = concat_tables([_conformed(part, schema) for part in tables])
        info = DatasetInfo(features=Features.from_arrow_schema(schema))
        splits[name] = Dataset(table, info, fingerprint=f"{fingerprint}-{name}")
    return splits


def _common_schema(parts: list[MemoryMappedTable]) -> pa.Schema:
    fields = []
    for name in dict.fromkeys(name for part in parts for name in part.column_names):
        columns = [part[name] for part in parts if name in part.column_names]
        if name.startswith(UNNAMED) and all(column.null_count == len(column) for column in columns):
            continue  # a delimiter ended each line
        try:
            schemas = [pa.schema({name: column.type}) for column in columns]
            fields.append(pa.unify_schemas(schemas, promote_options="permissive").field(0))
        except pa.ArrowException:
            fields.append(pa.field(name, pa.string()))
    return pa.schema(fields, parts[0].schema.metadata)


def _conformed(part: MemoryMappedTable, schema: pa.Schema) -> MemoryMappedTable:
    def column(field: pa.Field) -> pa.Array | pa.ChunkedArray:
        if field.name not in part.column_names:
            return pa.nulls(len(part), field.type)
        values = part[field.name]
        return as_strings(values.to_pylist()) if field.type == pa.string() != values.type else values.cast(field.type)

    if part.schema == schema:
        return part
    return stored(pa.table(list(map(column, schema)), schema=schema), Path(f"{part.path}.conformed"))
