"""JSON and JSON Lines. Arrow's own reader would turn text that looks like a date into a timestamp."""

import codecs
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ijson
import pyarrow as pa

from hf_selection.inputs.lines import LONGEST_CELL, TOO_LONG, InputError, open_text, read_lines

_BATCH_CHARACTERS = 1 << 23
_SHAPE = "Each row must be a JSON object: one a line, or all in one array."


def read_records(file: Path, encoding: str) -> Iterator[pa.Table]:
    with open_text(file, encoding) as stream:
        is_array = stream.read(4096).lstrip("\ufeff \t\r\n").startswith("[")
    rows, size = [], 0
    for row, characters in (_from_array if is_array else _from_lines)(file, encoding):
        rows.append(row)
        size += characters + 64 * len(row)
        if size > _BATCH_CHARACTERS:
            yield _table(rows)
            rows, size = [], 0
    yield _table(rows)


def as_strings(values: list[Any]) -> pa.Array:
    """A column of mixed kinds as text: a list of sentences is joined, and anything else is written as JSON."""

    def text(value: Any) -> str | None:
        if isinstance(value, list) and all(isinstance(part, str) for part in value):
            return " ".join(value)
        return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)

    return pa.array(map(text, values), pa.string())


def _from_lines(file: Path, encoding: str) -> Iterator[tuple[dict[str, Any], int]]:
    decode = json.JSONDecoder(parse_constant=lambda _: None).decode  # pandas writes a missing text as NaN
    for number, line in enumerate(read_lines(file, encoding), 1):
        if not line.strip():
            continue
        try:
            row = decode(line)
            if "\\ud" in line or "\\uD" in line:  # half an emoji is valid JSON, but not text
                json.dumps(row, ensure_ascii=False).encode()
        except (ValueError, RecursionError) as error:
            raise InputError(file, number, f"not valid JSON ({getattr(error, 'msg', error)}). {_SHAPE}") from None
        if not isinstance(row, dict):
            raise InputError(file, number, _SHAPE)
        yield row, len(line)


class _Counted:
    """Feeds the parser a line at most at a time, so that an error has a line, and counts what a row took."""

    def __init__(self, file: Path, stream: Any) -> None:
        self.file, self.stream, self.line, self.characters, self._ended = file, stream, 1, 0, False

    def read(self, size: int) -> bytes:
        text = self.stream.readline(size)
        self.line += self._ended and bool(text)
        self._ended = text.endswith("\n") if text else self._ended
        self.characters += len(text)
        if self.characters > LONGEST_CELL:
            raise InputError(self.file, self.line, f"a row {TOO_LONG}")
        return text.encode().removeprefix(codecs.BOM_UTF8)


def _from_array(file: Path, encoding: str) -> Iterator[tuple[dict[str, Any], int]]:
    with open_text(file, encoding) as stream:
        source = _Counted(file, stream)
        try:
            for row in ijson.items(source, "item", use_float=True):
                if not isinstance(row, dict):
                    raise InputError(file, source.line, _SHAPE)
                characters, source.characters = source.characters, 0
                yield row, characters
        except ijson.JSONError as error:
            raise InputError(file, source.line, f"not valid JSON ({str(error).splitlines()[0]}). {_SHAPE}") from None


def _table(rows: list[dict[str, Any]]) -> pa.Table:
    columns = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        values = [row.get(name) for row in rows]
        kinds = set(map(type, values)) - {type(None)}
        try:  # Arrow would take a string among lists for a list of its letters
            columns[name] = pa.array(values) if len(kinds) < 2 or kinds == {int, float} else as_strings(values)
        except (pa.ArrowException, OverflowError):
            columns[name] = as_strings(values)
        if "struct<>" in str(columns[name].type):  # Parquet cannot hold an object without fields
            columns[name] = as_strings(values)
    return pa.table(columns)
