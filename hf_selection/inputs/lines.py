"""A text file's lines, with errors that say where."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import fsspec.compression
import fsspec.utils

LONGEST_CELL = 32_000_000  # characters: ten times "War and Peace"
TOO_LONG = f"is longer than the limit of {LONGEST_CELL:,} characters. Look for an unclosed quote, or split the text."


class InputError(ValueError):
    def __init__(self, file: Path, line: int, problem: str) -> None:
        super().__init__(f"{file}, line {line}: {problem}")


def open_file(file: Path) -> IO[Any]:
    """The file's bytes, decompressed if its name says so."""
    return fsspec.compression.compr[fsspec.utils.infer_compression(file.name)](file.open("rb"), mode="rb")


def format_of(file: Path) -> str:
    name = file.stem if fsspec.utils.infer_compression(file.name) else file.name
    return Path(name).suffix.lower()


def open_text(file: Path, encoding: str) -> IO[str]:
    return io.TextIOWrapper(open_file(file), encoding, newline="")


def read_lines(file: Path, encoding: str) -> Iterator[str]:
    with open_text(file, encoding) as stream:
        for number, line in enumerate(iter(lambda: stream.readline(LONGEST_CELL + 1), ""), 1):
            if len(line) > LONGEST_CELL:
                raise InputError(file, number, f"the line {TOO_LONG}")
            if number == 1 and "\0" in line:
                raise UnicodeError("it holds null characters")
            yield line.removeprefix("\ufeff")
