"""Naming a column, with dots a field or a part of a chat inside one, or with `+` several texts as one.

For example `translation.en`, `messages.answer` and `instruction+input`.
"""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from hf_selection.data import chats
from hf_selection.data.arguments import quoted
from hf_selection.text.arrays import Column, is_chat, is_text, joined


def path_of(schema: pa.Schema | pa.StructType, name: str) -> list[str] | None:
    """The column and the fields that a name leads through, if it leads anywhere. A name with dots of its own wins."""
    if schema.get_field_index(name) >= 0:
        return [name]
    parts = name.split(".")
    for cut in range(1, len(parts)):
        head = ".".join(parts[:cut])
        tail = ".".join(parts[cut:])
        kind = schema.field(head).type if schema.get_field_index(head) >= 0 else pa.null()
        if is_chat(kind) and tail in chats.PARTS:
            return [head, tail]
        rest = path_of(kind, tail) if pa.types.is_struct(kind) else None
        if rest is not None:
            return [head, *rest]
    return None


def type_of(schema: pa.Schema, name: str) -> pa.DataType | None:
    """The type of what a name leads to, or None where there is no such column."""
    path = path_of(schema, name)
    if path is None:
        return pa.large_string() if _joined_names(schema, name) else None
    kind = schema
    for part in path:
        kind = kind if isinstance(kind, pa.DataType) and is_chat(kind) else kind.field(part).type
    return kind


def values_of(table: pa.Table, name: str) -> pa.ChunkedArray:
    if path_of(table.schema, name) is None and (names := _joined_names(table.schema, name)):
        parts = pa.table([values_of(table, one) for one in names], names).to_batches()
        return pa.chunked_array([joined(part) for part in parts], pa.large_string())
    column, *fields = require_path(table.schema, name)
    values = table[column]
    for field in fields:
        values = chats.chat_part(values, field) if is_chat(values.type) else pc.struct_field(values, field)
    return values


def holders_of(schema: pa.Schema, name: str) -> list[str]:
    """The top-level columns that a name reads."""
    names = [name] if path_of(schema, name) else _joined_names(schema, name) or [name]
    return [require_path(schema, one)[0] for one in names]


def pair_in(schema: pa.Schema, source: str, target: str | None) -> tuple[str, str]:
    """Without a target, whole chats are their prompts and answers, and any other source goes with "title"."""
    if target is None and is_chat(type_of(schema, source)):
        return f"{source}.prompt", f"{source}.answer"
    return source, target or "title"


def reads_from(name: str, column: str) -> bool:
    """Whether a name can lead to or through a top-level column."""
    return any(f"{one}.".startswith(f"{column}.") for one in [name, *name.split("+")])


def _joined_names(schema: pa.Schema, name: str) -> list[str]:
    names = name.split("+")
    return names if len(names) > 1 and all(path_of(schema, one) for one in names) else []


def with_field(column: Column, fields: list[str], values: Column) -> Column:
    """A column of objects in which the field at this path holds `values`."""
    if not fields:
        return values
    if is_chat(column.type):
        if fields != ["answer"]:
            raise ValueError(f"Of a chat, only the answer can be rewritten, not its {fields[0]}.")
        return chats.with_answers(column, values)
    objects = _contiguous(column)
    children = dict(zip(objects.type.names, objects.flatten()))
    children[fields[0]] = _contiguous(with_field(children[fields[0]], fields[1:], values))
    return pa.StructArray.from_arrays(list(children.values()), list(children), mask=objects.is_null())


def _contiguous(column: Column) -> pa.Array:
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def require_path(schema: pa.Schema, name: str, remedy: str = "") -> list[str]:
    path = path_of(schema, name)
    if path is None:
        raise ValueError(f"No column {name!r}. The columns are: {quoted(schema.names)}. {remedy}".strip())
    return path


def require_columns(schema: pa.Schema, names: Iterable[str], remedy: str = "") -> None:
    for name in names:
        if type_of(schema, name) is None:
            require_path(schema, name, remedy)


def require_text(schema: pa.Schema, names: Iterable[str]) -> None:
    for name in names:
        require_columns(schema, [name])
        kind = type_of(schema, name)
        refuse_objects(kind, name)
        if not is_text(kind):
            raise ValueError(f"Column {name!r} holds {kind}, not text. Name a column of strings or of chats.")


def refuse_objects(kind: pa.DataType, name: str) -> None:
    if pa.types.is_struct(kind) and kind.names:
        raise ValueError(
            f"Column {name!r} holds objects, with the keys {quoted(kind.names)}. "
            f"Name one with a dot, as in '{name}.{kind.names[0]}'."
        )


def find_column(present: Iterable[str], name: str) -> str | None:
    """The column with this name, or else the one whose name differs only in letter case or surrounding spaces.

    Raises:
        ValueError: Several columns differ so.
    """
    found = [column for column in present if folded(column) == folded(name)]
    if name in found:
        return name
    if len(found) > 1:
        raise ValueError(f"Both {found[0]!r} and {found[1]!r} could be the column {name!r}. Give the exact name.")
    return found[0] if found else None


def folded(name: str) -> str:
    return name.strip().casefold()
