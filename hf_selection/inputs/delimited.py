"""CSV and its relatives. Every cell stays the text that was typed; an empty one is null.

The columns that the command needs are known, so the header is the first line that names them, and the delimiter is
whichever splits them apart.
"""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hf_selection.inputs.lines import LONGEST_CELL, TOO_LONG, InputError, read_lines
from hf_selection.inputs.names import find_column

UNNAMED = "unnamed_column_"
_DELIMITERS = ",\t;|"
_HEADER_WITHIN = 200  # lines
_BATCH_CHARACTERS = 1 << 24
_QUOTED_CELL = r'"(?:[^"]++|"")*+"'
_WELL_QUOTED_ROW = re.compile(rf'(?:(?:{_QUOTED_CELL}|[^"\t]*+)\t)*+(?:{_QUOTED_CELL}|[^"\t]*+)[\r\n]*')
_SURELY_QUOTED = re.compile(r'(?:^|\t)"(?:[^"\t]|"")*""(?:[^"\t]|"")*"(?:\t|\r?$)')


def read_delimited(file: Path, wanted: Sequence[str], encoding: str) -> Iterator[pa.Table]:
    csv.field_size_limit(LONGEST_CELL)
    skip, delimiter = _find_header(file, wanted, encoding)
    quoting = csv.QUOTE_NONE if delimiter == "\t" and not _quotes_its_cells(file, encoding, skip) else csv.QUOTE_MINIMAL
    lines = itertools.islice(read_lines(file, encoding), skip, None)
    first = next(lines)
    spaced = first.count(delimiter) == first.count(f"{delimiter} ") > 0  # typed as "a, b", and so are the rows
    dialect: dict[str, Any] = {"delimiter": delimiter, "quoting": quoting, "skipinitialspace": spaced}
    reader = csv.reader(itertools.chain([first], lines), strict=True, **dialect)
    line = skip + 1
    try:
        header = next(reader)
        names, rows, size = _column_names(header, file, line), [], 0
        line = skip + reader.line_num + 1
        for row in reader:
            if any(map(str.strip, row)) and row != header:  # files that were joined repeat their header
                rows.append(row if len(row) == len(names) else _fitted(row, header, file, line))
                size += sum(map(len, row)) + 64 * len(row)
            if size > _BATCH_CHARACTERS:
                yield _table(names, rows)
                rows, size = [], 0
            line = skip + reader.line_num + 1
    except csv.Error as error:
        broken = f'broken quoting ({error}). Close the quote, and write a " inside a quoted cell as "".'
        raise InputError(file, line, f"a cell {TOO_LONG}" if "limit" in str(error) else broken) from None
    yield _table(names, rows)


def _find_header(file: Path, wanted: Sequence[str], encoding: str) -> tuple[int, str]:
    """The lines above the header, and the delimiter. Where no line names all columns, the likeliest header's."""
    candidates = []
    for skip, line in enumerate(itertools.islice(read_lines(file, encoding), _HEADER_WITHIN)):
        for delimiter in _DELIMITERS:
            cells = [cell for cell in next(csv.reader([line[:100_000]], delimiter=delimiter), []) if cell.strip()]
            found = sum(find_column(cells, name, strict=False) is not None for name in wanted)
            candidates.append((found, len(cells) > 1, -skip, len(cells), delimiter))
        if max(candidates)[0] == len(wanted):
            break
    found, _, skip, width, delimiter = max(candidates, default=(0, False, 0, 0, ""))
    if not width:
        raise ValueError(f"{file} is empty.")
    return -skip, delimiter


def _quotes_its_cells(file: Path, encoding: str, skip: int) -> bool:
    """Spreadsheets quote every tab-separated cell that holds a quote; databases quote none.

    A file is of the second kind as soon as one row holds a quote that the first kind would not have written.
    """
    row, proven = "", False
    for line in itertools.islice(read_lines(file, encoding), skip, None):
        if not row and '"' not in line:
            continue
        row += line
        if _WELL_QUOTED_ROW.fullmatch(row) and not (row != line and _tabs_in_quotes(row) and not proven):
            row, proven = "", proven or bool(_SURELY_QUOTED.search(line))
        elif not _WELL_QUOTED_ROW.fullmatch(row + '"') or len(row) > LONGEST_CELL // 32:
            return proven
    return proven or not row


def _tabs_in_quotes(row: str) -> bool:
    """A "cell" with both tabs and line breaks is more likely several rows between two stray quotes."""
    return any("\t" in cell and "\n" in cell for cell in re.findall(_QUOTED_CELL, row))


def _column_names(header: list[str], file: Path, line: int) -> list[str]:
    names = [name.strip() or f"{UNNAMED}{number}" for number, name in enumerate(header, 1)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(file, line, f"two columns are called {repeated[0]!r}. Rename one.")
    return names


def _fitted(row: list[str], header: list[str], file: Path, line: int) -> list[str]:
    """Exporters differ in whether a line ends with a delimiter. Any other difference in width is an error."""
    longer = max(row, header, key=len)
    if any(map(str.strip, longer[min(len(row), len(header)) :])):
        remedy = "Quote any cell that holds the delimiter or a line break" if longer is row else "Complete or remove it"
        raise InputError(file, line, f"{len(row)} cells, but the header has {len(header)}. {remedy}.")
    return (row + [""] * len(header))[: len(header)]


def _table(names: list[str], rows: list[list[str]]) -> pa.Table:
    columns = (pa.array(cells, pa.string()) for cells in (zip(*rows) if rows else [[]] * len(names)))
    return pa.table([pc.if_else(pc.equal(column, ""), None, column) for column in columns], names)
