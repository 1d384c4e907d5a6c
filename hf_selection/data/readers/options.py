"""What a reader is told, and how it says what is wrong."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from hf_selection.data.fields import folded, reads_from

Reading = Callable[[], Iterator[pa.Table]]


@dataclass(frozen=True)
class ReadOptions:
    """How to read files.

    Attributes:
        wanted: The columns that the job needs. They tell a header from other lines, and data from other files.
        columns: The names of the columns, for files without a header.
        needs_all: False where `wanted` lists the usual names, of which a file needs only some. Which files are
            data cannot be told then, so only the one with most of them is taken.
        named_by: For a message, the arguments that name other columns.
    """

    wanted: Sequence[str] = ()
    encoding: str = "utf-8"
    columns: Sequence[str] | None = None
    needs_all: bool = True
    named_by: str = ""

    def is_wanted(self, column: str) -> bool:
        return folded(column) in map(folded, self.wanted)

    def reaches_into(self, column: str) -> bool:
        """Whether a wanted name with dots leads through this column."""
        return any(name != column and reads_from(name, column) for name in self.wanted)

    def found_among(self, names: Sequence[str]) -> list[str]:
        """The wanted columns that these names provide."""
        present = set(map(folded, names))
        return [name for name in self.wanted if {folded(name), folded(re.split("[.+]", name)[0])} & present]


class InputError(ValueError):
    """A file is broken at a line."""

    def __init__(self, file: Path | str, line: int, problem: str) -> None:
        super().__init__(f"{file}, line {line}: {problem}")


class NotData(ValueError):
    """A file is no table with the wanted columns. In a folder, it is left out.

    Attributes:
        reason: In a few words, and without anything that the file holds.
    """

    def __init__(self, message: str, reason: str) -> None:
        super().__init__(message)
        self.reason = reason
