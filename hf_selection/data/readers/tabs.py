"""Whether a tab-separated file quotes its cells. Spreadsheets quote each cell that holds a quote; databases quote none.

Both kinds mostly parse either way, with different results, so a parser's errors cannot tell them apart.
"""

import re
from collections.abc import Iterable

_QUOTED_CELL = r'"(?:[^"]++|"")*+"'
_CELL = rf'(?:{_QUOTED_CELL}|[^"\t]*+)'
_WELL_QUOTED_ROW = re.compile(rf"(?:{_CELL}\t)*+{_CELL}[\r\n]*")
_DOUBLED_QUOTE_IN_CELL = re.compile(r'(?:^|\t)"(?:[^"\t]|"")*""(?:[^"\t]|"")*"(?:\t|\r?$)')
_LONGEST_OPEN_ROW = 1_000_000


def quotes_its_cells(lines: Iterable[str]) -> bool:
    """True at the first doubled quote in a quoted cell, and false at the first row that no spreadsheet would write."""
    row = ""
    for line in lines:
        if not row and '"' not in line:
            continue
        row += line
        if _WELL_QUOTED_ROW.fullmatch(row):
            if _DOUBLED_QUOTE_IN_CELL.search(row):
                return True
            if _swallows_rows(row):
                return False
            row = ""
        elif not _WELL_QUOTED_ROW.fullmatch(row + '"') or len(row) > _LONGEST_OPEN_ROW:
            return False
    return not row


def _swallows_rows(row: str) -> bool:
    """Whether each line has a row's tabs. A "cell" across them is then rather several rows between two stray quotes."""
    tabs_between_cells = re.sub(_QUOTED_CELL, "", row).count("\t")
    lines = row.rstrip("\r\n").split("\n")
    return len(lines) > 1 and all(line.count("\t") == tabs_between_cells for line in lines if line.strip())
