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


def quotes_its_cells(lines: Iterable[str], tabs: int) -> bool:
    """The first row that only one kind of writer would write decides.

    Where none does, quotes are taken to be quoting, unless that would join lines that are each a whole row.

    Args:
        tabs: How many the first line has.
    """
    would_join_rows = False
    row = ""
    for line in lines:
        if not row and '"' not in line:
            continue
        row += line
        if _WELL_QUOTED_ROW.fullmatch(row):
            row_lines = row.rstrip("\r\n").split("\n")
            are_whole_rows = all(one.count("\t") == tabs for one in row_lines)
            if _DOUBLED_QUOTE_IN_CELL.search(row) or not are_whole_rows:
                return True
            would_join_rows |= len(row_lines) > 1
            row = ""
        elif not _WELL_QUOTED_ROW.fullmatch(row + '"') or len(row) > _LONGEST_OPEN_ROW:
            return False
    return not row and not would_join_rows
