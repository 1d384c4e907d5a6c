"""Excel and OpenDocument workbooks, by python-calamine."""

import datetime
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
from python_calamine import CalamineWorkbook

from hf_selection.data.readers.cells import HEADER_WITHIN, filled, no_header, tables_of
from hf_selection.data.readers.options import ReadOptions


def sheet_names(file: Path) -> list[str]:
    with CalamineWorkbook.from_path(file) as workbook:
        return workbook.sheet_names


def read_sheet(file: Path, sheet: str, options: ReadOptions) -> Iterator[pa.Table]:
    with CalamineWorkbook.from_path(file) as workbook:
        cells = workbook.get_sheet_by_name(sheet, load_merged_cells=False)
        values = cells.to_python(skip_empty_area=options.columns is not None)
    rows = [[_as_typed(value) for value in row] for row in values]
    place = f"{file}, sheet {sheet!r}"
    if options.columns is not None:
        return tables_of(list(options.columns), enumerate(rows, 1), place, 1)
    names_found = [len(options.found_among(row)) for row in rows[:HEADER_WITHIN]]
    if not any(names_found):
        raise no_header(place, next(filter(None, map(filled, rows)), []), options)
    above = names_found.index(max(names_found))
    return tables_of(rows[above], enumerate(rows[above + 1 :], above + 2), place, above + 1)


def _as_typed(value: object) -> str:
    """A workbook holds 7 as a float, and a date as its midnight."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return str(value)
