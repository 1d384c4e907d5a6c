"""Verdicts by spreadsheet: the next rows go out, and come back with a column filled in."""

from pathlib import Path

import pyarrow as pa
from openpyxl import Workbook
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
from openpyxl.styles import Alignment, Font

from hf_selection.data.fields import find_column
from hf_selection.data.readers.files import read_files
from hf_selection.data.readers.options import ReadOptions
from hf_selection.data.rows import read_column
from hf_selection.reviewing.log import Verdict
from hf_selection.reviewing.session import Session
from hf_selection.runtime import cache
from hf_selection.runtime.files import replacing

_WIDTHS = {"id": 8, "text": 90, "label": 24, "suggestion": 24, "verdict": 24}


def export_rows(session: Session, file: Path, count: int) -> int:
    """Write the next rows. Returns how many there were.

    Raises:
        ValueError: The file is no workbook, or exists.
    """
    if file.suffix.lower() != ".xlsx":
        raise ValueError("Name a file that ends in .xlsx. In a CSV file, a spreadsheet would take texts for formulas.")
    if file.exists():
        raise ValueError(f"{file} exists, and may hold verdicts. Choose another name.")
    shown = session.shown(session.next_rows(count))
    lines = [list(_WIDTHS), *([one.key, one.text, _cell(one.label), _cell(one.suggestion), ""] for one in shown)]
    workbook = Workbook()
    sheet = workbook.worksheets[0]
    for row, line in enumerate(lines, 1):
        for column, (text, width) in enumerate(zip(line, _WIDTHS.values()), 1):
            cell = sheet.cell(row, column, ILLEGAL_CHARACTERS_RE.sub(" ", text))
            cell.data_type = "s"  # or one that starts with "=" would be a formula
            cell.number_format = "@"
            cell.font = Font(bold=row == 1)
            cell.alignment = Alignment(wrap_text=column > 1, vertical="top")
            sheet.column_dimensions[cell.column_letter].width = width
    sheet.freeze_panes = "A2"
    with replacing(file) as draft:
        workbook.save(draft)
    return len(shown)


def import_verdicts(session: Session, file: Path, encoding: str) -> int:
    """Record the filled cells of the column "verdict", all or none. Returns how many there were.

    Raises:
        ValueError: The file cannot be read, has no verdicts, or one names no class.
    """
    if not file.is_file():
        raise ValueError(f"{file} does not exist. Give the spreadsheet that `export=` wrote, with its verdicts.")
    wanted = ["id", "verdict"]
    verdicts: list[tuple[str, Verdict | None]] = []
    with cache.scratch_folder() as scratch:
        for rows in read_files(file, ReadOptions(wanted, encoding), scratch).splits.values():
            columns = [read_column(rows, find_column(rows.column_names, name) or name) for name in wanted]
            for key, cell in zip(*(column.cast(pa.string()).fill_null("").to_pylist() for column in columns)):
                if cell.strip():
                    verdicts.append((key.strip(), cell.split() if session.is_tags else cell))
    if not verdicts:
        raise ValueError(f"{file} has no verdicts. Write each row's right label into the column 'verdict'.")
    session.record(verdicts)
    return len(verdicts)


def _cell(verdict: Verdict | None) -> str:
    return " ".join(verdict) if isinstance(verdict, list) else verdict or ""
