"""Records as JSON, in formats that carry a version."""

import dataclasses
import json
import re
from pathlib import Path
from typing import Any

import msgspec

type Json = Any  # as `json.loads` gives it, before `from_json` has checked it against a type


def to_json(value: object, indent: int | None = None) -> str:
    """Dataclasses, containers and arrays as JSON. Other objects are named by type, as their text may be private."""
    return json.dumps(value, default=_plain, indent=indent, ensure_ascii=indent is None)


def from_json[T](value: Json, kind: type[T]) -> T:
    """Parsed JSON as a value of this type. Unknown keys are ignored.

    Raises:
        ValueError: It does not fit the type.
    """
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise ValueError(f"A stored {kind.__name__} is damaged: {error}") from None


def _plain(value: object) -> object:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value.tolist() if hasattr(value, "tolist") else f"<{type(value).__name__}>"


def check_format(found: int, known: int, what: str) -> None:
    if found > known:
        raise ValueError(f"{what} is in format {found}, but this release reads up to {known}. Upgrade hf_selection.")


def public_name(name_or_path: str | Path) -> str:
    """A Hub id as it is; of a local path only the last part, as the rest says who and where the user is."""
    name = str(name_or_path)
    is_hub_id = re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name) and not Path(name).exists()
    return name if is_hub_id or not name else Path(name).resolve().name
