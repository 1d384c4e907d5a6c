"""JSON, JSON Lines and RIS. The JSON readers of Arrow and DuckDB would turn text that looks like a date into one."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO, NamedTuple

import pyarrow as pa
import rispy

from hf_selection.data.arguments import quoted
from hf_selection.data.readers.options import InputError, NotData, ReadOptions
from hf_selection.data.readers.streams import BYTE_ORDER_MARK, format_of, open_text, read_lines
from hf_selection.data.readers.values import table_of

_BATCH_CHARACTERS = 1 << 23
_CHARACTERS_A_FIELD = 64  # what a Python value costs besides its text
_WINDOW = 1 << 20
_SHAPE = "Each row must be a JSON object: one a line, or all in one array."
_BETWEEN_VALUES = re.compile(rf"[\s,{BYTE_ORDER_MARK}]*")
_ESCAPED_SURROGATE = re.compile(r"\\u[dD]")
# pandas and Python write a missing value as NaN.
_DECODER = json.JSONDecoder(parse_constant=lambda name: None if name == "NaN" else float(name))


class _Value(NamedTuple):
    value: object
    line: int
    characters: int
    is_in_array: bool


def read_json(file: Path, options: ReadOptions) -> Iterator[pa.Table]:
    with open_text(file, options.encoding) as stream:
        values = _values(stream, file)
        first = list(zip(range(2), values))
        if not first:
            raise NotData(f"{file} has no rows to train on.", "it is empty")
        only = first[0][1]
        if not isinstance(only.value, dict):
            raise NotData(f"{file}, line {only.line}: {_SHAPE}", "its rows are no JSON objects")
        if len(first) == 1 and not only.is_in_array and format_of(file) == ".json":
            yield table_of(_rows_of_document(only.value, file, options), options)
        else:
            yield from _batches(chain((value for _, value in first), values), file, options)


def read_ris(file: Path, options: ReadOptions) -> Iterator[pa.Table]:
    lines = [line.rstrip("\r\n") for line in read_lines(file, options.encoding)]
    records = rispy.loads("\n".join(lines))
    begun = sum(line.startswith("TY  -") for line in lines)
    if len(records) != begun:  # rispy passes over a record without an end
        raise ValueError(f"{file} begins {begun} records and ends {len(records)}. End each with a line 'ER  - '.")
    plain = [{tag: dict(value) if isinstance(value, dict) else value for tag, value in one.items()} for one in records]
    yield table_of(plain, options)


def _batches(values: Iterable[_Value], file: Path, options: ReadOptions) -> Iterator[pa.Table]:
    rows = []
    size = 0
    for row, line, characters, _ in values:
        if not isinstance(row, dict):
            raise InputError(file, line, _SHAPE)
        rows.append(row)
        size += characters + _CHARACTERS_A_FIELD * len(row)
        if size > _BATCH_CHARACTERS:
            yield table_of(rows, options)
            rows = []
            size = 0
    yield table_of(rows, options)


def _values(stream: IO[str], file: Path) -> Iterator[_Value]:
    """The values at the top of a file, or inside the arrays there, through a window that holds at least one."""
    text = ""
    at = 0
    line = 1
    is_in_array = False
    while True:
        gap = _BETWEEN_VALUES.match(text, at)
        start = gap.end() if gap else at
        line += text.count("\n", at, start)
        at = start
        if text.startswith("]" if is_in_array else "[", at):
            is_in_array = not is_in_array
            at += 1
            continue
        try:
            value, end = _DECODER.raw_decode(text, at)
        except json.JSONDecodeError as error:
            may_go_on = error.msg.startswith("Unterminated") or error.pos > len(text) - len("-Infinity")
            more = stream.read(max(_WINDOW, len(text) - at)) if may_go_on else ""
            if more:
                text = text[at:] + more
                at = 0
                continue
            if at == len(text) and not is_in_array:
                return
            line += text[at : error.pos].rstrip().count("\n")
            raise InputError(file, line, f"not valid JSON ({error.msg}). {_SHAPE}") from None
        except RecursionError:
            raise InputError(file, line, "objects are nested too deeply. Flatten them.") from None
        if _ESCAPED_SURROGATE.search(text, at, end):
            _refuse_half_characters(value, file, line)
        yield _Value(value, line, end - at, is_in_array)
        line += text.count("\n", at, end)
        at = end


def _refuse_half_characters(value: object, file: Path, line: int) -> None:
    try:
        json.dumps(value, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise InputError(file, line, "not valid JSON text: it holds half an emoji. Remove or complete it.") from None


def _rows_of_document(document: dict[str, object], file: Path, options: ReadOptions) -> list[dict[str, object]]:
    """The rows of a file that is one object: a table in one of pandas' layouts, rows under a key, or a single row."""
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    objects = {key: value for key, value in document.items() if isinstance(value, dict)}
    if options.found_among(list(document)):  # its keys are the columns
        if len(lists) == len(document) and len(set(map(len, lists.values()))) > 1:
            raise ValueError(f"{file} holds a list for each column, but their lengths differ. Make them alike.")
        if len(lists) == len(document):
            return [dict(zip(lists, cells)) for cells in zip(*lists.values())]
        if len(objects) == len(document):
            index = dict.fromkeys(chain.from_iterable(objects.values()))
            return [{name: column.get(row) for name, column in objects.items()} for row in index]
        return [document]
    if {"columns", "data"} <= set(lists) and all(isinstance(row, list) for row in lists["data"]):
        return [dict(zip(map(str, lists["columns"]), row, strict=True)) for row in lists["data"]]
    tables = {key: rows for key, rows in lists.items() if rows and all(isinstance(row, dict) for row in rows)}
    candidates = [key for key, rows in tables.items() if options.found_among(list(rows[0]))] or list(tables)[:1]
    if len(candidates) > 1:
        raise ValueError(f"{file} holds rows under each of {quoted(candidates)}. Give each a file of its own.")
    if candidates:
        return tables[candidates[0]]
    return list(objects.values()) if len(objects) == len(document) else [document]
