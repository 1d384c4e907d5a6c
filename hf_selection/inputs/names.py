"""Finding a column by a name that may differ in letter case."""

from collections.abc import Sequence


def find_column(present: Sequence[str], name: str, *, strict: bool = True) -> str | None:
    if name in present:
        return name
    found = [column for column in present if column.strip().casefold() == name.strip().casefold()]
    if len(found) > 1 and strict:
        raise ValueError(f"Both {found[0]!r} and {found[1]!r} could be the column {name!r}. Give the exact name.")
    return found[0] if found else None
