"""Python values as Arrow columns, with no value changed.

Arrow would turn `true` among numbers into 1.0, and a string among lists into its letters. A column that has no one type
is stored as JSON instead, which `datasets` decodes when a row is read.
"""

import contextlib
import json
from collections.abc import Mapping, Sequence
from itertools import chain

import pyarrow as pa

from hf_selection.data.readers.options import ReadOptions
from hf_selection.text.messages import keys_of

_DEEPEST = 8  # Arrow and Parquet have limits of their own


def table_of(rows: Sequence[Mapping[str, object]], options: ReadOptions) -> pa.Table:
    columns = {}
    for name in dict.fromkeys(chain.from_iterable(rows)):
        columns[name] = _column_of(name, [row.get(name) for row in rows], options)
    return pa.table(columns)


def _column_of(name: str, values: list[object], options: ReadOptions) -> pa.Array:
    are_chats = _are_chats(values)
    keys_may_vary = not are_chats and (options.is_wanted(name) or options.reaches_into(name))
    if _has_one_type(values, _DEEPEST, keys_may_vary=keys_may_vary):
        with contextlib.suppress(pa.ArrowInvalid, OverflowError):  # a whole number that is too large
            return pa.array(values)
    return mixed_chats(values) if are_chats else mixed_column(values, as_text=options.is_wanted(name))


def mixed_chats(chats: list[object]) -> pa.Array:
    """With each message as JSON, so that it keeps just its own keys."""
    texts = [list(map(_json, chat)) if isinstance(chat, list) else None for chat in chats]
    return pa.array(texts, pa.list_(pa.string())).cast(pa.list_(pa.json_()))


def _are_chats(values: list[object]) -> bool:
    messages = chain.from_iterable(
        value if isinstance(value, list) else [None] for value in values if value is not None
    )
    return all(isinstance(message, dict) and keys_of(message) for message in messages)


def mixed_column(values: list[object], *, as_text: bool) -> pa.Array:
    """As JSON; or for a column that the job reads, as text, in which a list of sentences is one."""
    if as_text:
        return pa.array(map(_text, values), pa.string())
    texts = [None if value is None else _json(value) for value in values]
    return pa.ExtensionArray.from_storage(pa.json_(), pa.array(texts, pa.string()))


def python_values(column: pa.ChunkedArray) -> list[object]:
    values = column.to_pylist()
    if isinstance(column.type, pa.JsonType):
        return [None if text is None else json.loads(text) for text in values]
    return values


def _has_one_type(values: list[object], depth: int, *, keys_may_vary: bool) -> bool:
    kinds = set(map(type, values)) - {type(None)}
    if kinds not in ({list}, {dict}):
        return len(kinds) < 2 or kinds == {int, float}
    if not depth:
        return False
    if kinds == {list}:
        items = [item for value in values if isinstance(value, list) for item in value]
        return _has_one_type(items, depth - 1, keys_may_vary=keys_may_vary)
    objects = [value for value in values if isinstance(value, dict)]
    keys = set(chain.from_iterable(objects))
    # Parquet cannot hold an object without fields, and a key that an object lacks would come back as null.
    if not keys or not (keys_may_vary or all(len(one) == len(keys) for one in objects)):
        return False
    fields = ([one.get(key) for one in objects] for key in keys)
    return all(_has_one_type(field, depth - 1, keys_may_vary=keys_may_vary) for field in fields)


def _text(value: object) -> str | None:
    if isinstance(value, list) and all(isinstance(part, str) for part in value):
        return " ".join(value)
    return value if value is None or isinstance(value, str) else _json(value)


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
