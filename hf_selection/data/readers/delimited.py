"""CSV and its relatives, by the `csv` module in its strict mode, which never skips or joins a row without an error.

The columns that the job needs are known, so the header is the first line that names them, and the delimiter is
whichever splits them apart.
"""

import csv
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa

from hf_selection.data.readers.cells import HEADER_WITHIN, filled, no_header, tables_of
from hf_selection.data.readers.options import InputError, NotData, Reading, ReadOptions
from hf_selection.data.readers.streams import LONGEST_CELL, TOO_LONG, read_lines
from hf_selection.data.readers.tabs import quotes_its_cells

_DELIMITERS = "\t,;|"
_LONGEST_HEADER = 1_000_000


@dataclass(frozen=True)
class _Layout:
    lines_above: int
    delimiter: str
    first_line: str


def delimited_readings(file: Path, options: ReadOptions) -> list[Reading]:
    """The file as the standard writes a quote inside a cell, and as R and MySQL do, with a backslash."""
    csv.field_size_limit(LONGEST_CELL)
    # The header is looked for in spite of any wrong bytes, so that notes in another encoding are only left out.
    top = list(itertools.islice(read_lines(file, options.encoding, errors="replace"), HEADER_WITHIN))
    layout = _find_header(file, top, options) if options.columns is None else _find_first_row(file, top, options)
    return [partial(_read, file, layout, options, escape) for escape in ('""', '\\"')]


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line[:_LONGEST_HEADER]], delimiter=delimiter, skipinitialspace=True), [])


def _find_header(file: Path, top: list[str], options: ReadOptions) -> _Layout:
    """The first line that names the most of the wanted columns, split into the most cells that do."""
    best = None
    best_rank = (1, -HEADER_WITHIN, 0)
    for number, line in enumerate(top):
        for delimiter in _DELIMITERS:
            cells = filled(_cells(line, delimiter))
            rank = len(options.found_among(cells)), -number, len(cells)
            if rank > best_rank:
                best = _Layout(number, delimiter, line)
                best_rank = rank
        if best is not None and best_rank[0] == len(options.wanted):
            break
    if best is None:
        if not "".join(options.wanted).isascii():  # a name may be there, and be spelled in another encoding
            list(itertools.islice(read_lines(file, options.encoding), HEADER_WITHIN))
        first_line = next((line for line in top if line.strip()), "")
        raise no_header(file, max((_cells(first_line, delimiter) for delimiter in _DELIMITERS), key=len), options)
    return best


def _find_first_row(file: Path, top: list[str], options: ReadOptions) -> _Layout:
    """The delimiter is the one that gives most lines as many cells as there are columns."""
    width = len(options.columns or ())
    fitting_lines = {delimiter: sum(len(_cells(line, delimiter)) == width for line in top) for delimiter in _DELIMITERS}
    delimiter = max(_DELIMITERS, key=fitting_lines.__getitem__)
    if not fitting_lines[delimiter]:
        problem = f"no line of it has the {width} cells that `columns=` names"
        raise NotData(f"{file} does not fit: {problem}.", problem)
    return _Layout(0, delimiter, top[0])


def _read(file: Path, layout: _Layout, options: ReadOptions, escaped_quote: str) -> Iterator[pa.Table]:
    rows = _rows(file, layout, options, escaped_quote)
    header = next(rows)[1] if options.columns is None else list(options.columns)
    return tables_of(header, rows, file, layout.lines_above + 1)


def _rows(file: Path, layout: _Layout, options: ReadOptions, escaped_quote: str) -> Iterator[tuple[int, list[str]]]:
    """Each row, with the line where it starts."""

    def lines() -> Iterator[str]:
        below = itertools.islice(read_lines(file, options.encoding), layout.lines_above, None)
        return below if escaped_quote == '""' else (line.replace(escaped_quote, '""') for line in below)

    delimiter = layout.delimiter
    has_quoted_names = options.columns is None and layout.first_line.startswith('"')
    is_quoted = delimiter != "\t" or has_quoted_names or quotes_its_cells(lines(), layout.first_line.count("\t"))
    # A header that is typed as "a, b" has rows that are typed so too.
    is_spaced = layout.first_line.count(delimiter) == layout.first_line.count(f"{delimiter} ") > 0
    reader = csv.reader(
        lines(),
        strict=True,
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
        skipinitialspace=is_spaced,
    )
    line = layout.lines_above + 1
    try:
        for row in reader:
            yield line, row
            line = layout.lines_above + reader.line_num + 1
    except csv.Error as error:
        broken = f'broken quoting ({error}). Close the quote, and write a " inside a quoted cell as "".'
        raise InputError(file, line, f"a cell {TOO_LONG}" if "limit" in str(error) else broken) from None
