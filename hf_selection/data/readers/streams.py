"""A file's bytes and lines."""

import bz2
import gzip
import io
import lzma
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

import pyarrow as pa

from hf_selection.data.readers.options import InputError

LONGEST_CELL = 32_000_000  # characters: ten times "War and Peace"
TOO_LONG = f"is longer than the limit of {LONGEST_CELL:,} characters. Look for an unclosed quote, or split the text."
BYTE_ORDER_MARK = "\ufeff"


def _open_zstandard(file: Path) -> pa.NativeFile:
    return pa.input_stream(str(file), compression="zstd")


_DECOMPRESSORS: dict[str, Callable[..., pa.NativeFile]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _open_zstandard,
    ".zstd": _open_zstandard,
}


def is_compressed(file: Path) -> bool:
    return file.suffix.lower() in _DECOMPRESSORS


def format_of(file: Path) -> str:
    """The suffix under any compression, such as ".csv"."""
    name = file.stem if is_compressed(file) else file.name
    return Path(name).suffix.lower()


def open_bytes(file: Path) -> IO[bytes]:
    return _DECOMPRESSORS[file.suffix.lower()](file) if is_compressed(file) else file.open("rb")


def open_text(file: Path, encoding: str, errors: str = "strict") -> IO[str]:
    return io.TextIOWrapper(open_bytes(file), encoding, errors, newline="")


def read_lines(file: Path, encoding: str, errors: str = "strict") -> Iterator[str]:
    with open_text(file, encoding, errors) as stream:
        lines = iter(lambda: stream.readline(LONGEST_CELL + 1), "")
        for number, line in enumerate(lines, 1):
            if len(line) > LONGEST_CELL:
                raise InputError(file, number, f"the line {TOO_LONG}")
            if number == 1 and "\0" in line:
                raise UnicodeError("it holds null characters")
            yield line.removeprefix(BYTE_ORDER_MARK)  # files that were joined have one each
