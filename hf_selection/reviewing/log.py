"""The verdicts on a folder's rows, one JSON object a line. Lines are only ever added."""

import contextlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from filelock import FileLock

from hf_selection.data.stored import Json, check_format, from_json, to_json

FILE = "verdicts.jsonl"
FORMAT = 1

type Verdict = str | list[str]  # the name of a class, or a tag for each word


@dataclass(frozen=True)
class Entry:
    """What a person did with a row, which is known by a key of its content. A row's last entry holds."""

    row: str
    action: Literal["verdict", "skip", "undo"]
    label: Verdict | None = None
    format: int = FORMAT


class VerdictLog:
    def __init__(self, folder: Path) -> None:
        self._file = folder / FILE

    def read(self) -> list[Entry]:
        """All entries, but for a last line that a crash cut short.

        Raises:
            ValueError: The file is damaged, or is of a newer release.
        """
        lines = self._file.read_bytes().splitlines(keepends=True) if self._file.exists() else []
        entries = []
        for number, line in enumerate(lines, 1):
            stored = _parsed(line)
            if stored is not None:
                check_format(stored.get("format", FORMAT), FORMAT, str(self._file))
                entries.append(from_json(stored, Entry))
            elif line.strip() and line.endswith(b"\n"):
                raise ValueError(f"{self._file}, line {number}: not a JSON object. Mend or delete the line.")
        return entries

    def add(self, entries: list[Entry]) -> None:
        """They are on the disk when this returns."""
        with FileLock(self._file.with_name(f".{FILE}.lock")), self._file.open("a+b") as stream:
            stream.seek(0)
            content = stream.read()
            unfinished = content.rpartition(b"\n")[2]
            if _parsed(unfinished) is not None:  # an editor left out the last line end
                stream.write(b"\n")
            else:
                stream.truncate(len(content) - len(unfinished))
            stream.write("".join(f"{to_json(entry)}\n" for entry in entries).encode())
            stream.flush()
            os.fsync(stream.fileno())


def _parsed(line: bytes) -> dict[str, Json] | None:
    with contextlib.suppress(ValueError):
        stored = json.loads(line)
        return stored if isinstance(stored, dict) else None
    return None
