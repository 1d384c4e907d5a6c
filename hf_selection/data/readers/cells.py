"""Rows of cells under a header, as CSV files and spreadsheets have them. Cells stay text; an empty one is null."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from hf_selection.data.arguments import quoted
from hf_selection.data.readers.options import InputError, NotData, ReadOptions

UNNAMED = "unnamed_column_"
HEADER_WITHIN = 200  # lines
_BATCH_CHARACTERS = 1 << 24
_CHARACTERS_A_CELL = 64  # what a Python string costs besides its text
_FEWEST_WIDE_ROWS = 1000
_EMPTY = pa.scalar("")
_NULL = pa.scalar(None, pa.string())


def filled(cells: Sequence[str]) -> list[str]:
    return [cell for cell in cells if cell.strip()]


def no_header(place: Path | str, first_row: Sequence[str], options: ReadOptions) -> NotData:
    """The error for a file in which no line names any wanted column."""
    if not first_row:
        return NotData(f"{place} is empty.", "it is empty")
    if first_row[0].startswith("__label__"):
        advice = (
            "It is in fastText's layout. Put a tab in place of the space after each line's label, "
            "and give `columns=['label', 'text']`."
        )
    elif len(first_row) == 1:
        advice = (
            "It has one value a line. Parallel files, each of which is a column, are not read: join them, as "
            "`paste labels.txt texts.txt > rows.tsv` does, and give `columns=['label', 'text']`."
        )
    else:
        advice = (
            f"The columns are: {quoted(cell[:40] for cell in first_row)}. If those are names, say which to use. "
            "If they are a row, the file seems to have no header: name its columns, in order, with `columns=`."
        )
    lacking = " or ".join(map(repr, options.wanted)) if options.needs_all else "with a usual name"
    return NotData(f"No column {lacking} in {place}. {advice}", f"no line names the column {lacking}")


def tables_of(
    header: list[str], rows: Iterable[tuple[int, list[str]]], place: Path | str, header_line: int
) -> Iterator[pa.Table]:
    """The rows, batch by batch. Empty rows are none, and nor are repeats of the header, as in files that were joined.

    Args:
        rows: Each with the number of the line where it starts.
    """
    names = _column_names(header, place, header_line)
    # Each batch costs time for each column, so that wide rows must not make for many small batches.
    row_cost = min(_CHARACTERS_A_CELL * len(names), _BATCH_CHARACTERS // _FEWEST_WIDE_ROWS)
    batch = []
    size = 0
    for line, row in rows:
        if row == header or not any(map(str.strip, row)):
            continue
        batch.append(row if len(row) == len(names) else _fitted(row, header, place, line))
        size += sum(map(len, row)) + row_cost
        if size > _BATCH_CHARACTERS:
            yield _table(names, batch)
            batch = []
            size = 0
    yield _table(names, batch)


def _column_names(header: list[str], place: Path | str, line: int) -> list[str]:
    names = [name.strip() or f"{UNNAMED}{number}" for number, name in enumerate(header, 1)]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InputError(place, line, f"two columns are called {name!r}. Rename one.")
    return names


def _fitted(row: list[str], header: list[str], place: Path | str, line: int) -> list[str]:
    """Exporters differ in whether a line ends with a delimiter. Any other difference in width is an error."""
    if filled(row[len(header) :]):
        remedy = "Quote any cell that holds the delimiter or a line break"
    elif filled(header[len(row) :]):
        remedy = "Complete or remove it"
    else:
        return (row + [""] * len(header))[: len(header)]
    raise InputError(place, line, f"{len(row)} cells, but the header has {len(header)}. {remedy}.")


def _table(names: list[str], rows: list[list[str]]) -> pa.Table:
    cells_by_column = zip(*rows) if rows else [()] * len(names)
    columns = (pa.array(cells, pa.string()) for cells in cells_by_column)
    return pa.table([pc.if_else(pc.equal(column, _EMPTY), _NULL, column) for column in columns], names)
