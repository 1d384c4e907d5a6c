"""Checks of arguments that several calls take."""

from collections.abc import Sequence
from numbers import Real
from typing import Any


def check_share(value: Any, name: str) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise ValueError(f"{name} must be a number from 0 to 1, such as 0.8, not {value!r}.")
    return float(value)


def column_list(text: str | Sequence[str]) -> list[str]:
    names = [text] if isinstance(text, str) else list(text)
    if not names:
        raise ValueError("Name at least one text column.")
    return names
