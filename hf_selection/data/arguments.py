"""Checks of arguments that several calls take."""

from collections.abc import Iterable, Sequence
from numbers import Real


def check_fraction(value: object, name: str) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise ValueError(f"{name} must be a number from 0 to 1, such as 0.8, not {value!r}.")
    return float(value)


def check_choice(value: object, name: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {quoted(choices)}, not {value!r}.")


def column_list(text: str | Sequence[str]) -> list[str]:
    names = [text] if isinstance(text, str) else list(text)
    if not names:
        raise ValueError("Name at least one text column.")
    return names


def quoted(names: Iterable[object], most: int = 40) -> str:
    """Names for a message: `'a', 'b', 'c'`."""
    shown = [repr(name) for name in names]
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more
