"""The recipe: the settings of each call, carried in `dataset.info.description`.

The description survives `map`, `filter`, `select` and `save_to_disk`. Each step is one line of it, an HTML comment
holding JSON, after whatever the user wrote there.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from datasets import Dataset, DatasetInfo, IterableDataset

from hf_selection import __version__

FORMAT = 1
_LINE = re.compile(r"\n?<!-- hf_selection recipe (\d+) (\{.*\}) -->")

Step = dict[str, Any]


def step(call: str, settings: dict[str, Any], *, columns: list[str] | None = None, **facts: Any) -> Step:
    """A step: the public name called, its arguments, the columns it made, and anything else worth knowing later."""
    return {"call": call, "settings": settings, "columns": columns or [], "version": __version__, **facts}


def count_reasons(reasons: Iterable[str]) -> dict[str, int]:
    """How many rows went for each reason, the commonest first. A row that stayed has the reason ""."""
    return {reason: count for reason, count in Counter(reasons).most_common() if reason}


def steps_of(dataset: Dataset | IterableDataset) -> list[Step]:
    lines = dict.fromkeys(_LINE.findall(dataset.info.description))  # concatenating datasets repeats shared steps
    for version, _ in lines:
        check_format(int(version), FORMAT, "This dataset's recipe")
    return [json.loads(text) for _, text in lines]


def record(info: DatasetInfo, *steps: Step) -> None:
    for new in steps:
        text = json.dumps(new, default=_plain).replace(">", "\\u003e")
        info.description += f"\n<!-- hf_selection recipe {FORMAT} {text} -->"


def maker_of(dataset: Dataset | IterableDataset, column: str) -> Step | None:
    """The latest step that made this column, if one was recorded."""
    return next((made for made in reversed(steps_of(dataset)) if column in made["columns"]), None)


def public_name(name_or_path: str | Path) -> str:
    """A Hub id as it is; of a local path only the last part, as the rest says who and where the user is."""
    path = Path(name_or_path)
    is_hub_id = re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", str(name_or_path)) and not path.exists()
    return str(name_or_path) if is_hub_id or not str(name_or_path) else path.resolve().name


def check_format(found: int, known: int, what: str) -> None:
    if found > known:
        raise ValueError(f"{what} is in format {found}, but this release reads up to {known}. Upgrade hf_selection.")


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else f"<{type(value).__name__}>"
