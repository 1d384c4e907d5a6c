"""The recipe: the steps that made a dataset, carried in `dataset.info.description`.

The description survives `map`, `filter`, `select` and `save_to_disk`. Each step is one line of it, an HTML comment
holding JSON, after whatever the user wrote there.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import fields, replace
from functools import lru_cache

import xxhash
from datasets import Dataset, DatasetInfo, IterableDataset

from hf_selection.data.steps import (
    AuditStep,
    CheckStep,
    DuplicateStep,
    GenerateSettings,
    GenerateStep,
    PruneStep,
    RelabelStep,
    ScoreStep,
    SelectStep,
    Step,
    TrackStep,
)
from hf_selection.data.stored import Json, check_format, from_json, to_json

FORMAT = 2
_LINE = re.compile(r"<!-- hf_selection recipe (\d+) (\{.*\}) -->")
_KINDS: dict[str, type[Step]] = {
    "select": SelectStep,
    "prune": PruneStep,
    "ForgettingCallback": TrackStep,
    "Tracker": TrackStep,
    "track": TrackStep,
    "augment_with_generated": GenerateStep,
    "check_labels": CheckStep,
    "relabel": RelabelStep,
    "find_duplicates": DuplicateStep,
    "deduplicate": DuplicateStep,
    "audit": AuditStep,
}


def steps_of(dataset: Dataset | IterableDataset) -> list[Step]:
    """The dataset's steps, each once: datasets that were concatenated both hold the steps of their common past.

    Raises:
        ValueError: A newer release wrote the recipe.
    """
    return _steps_in(dataset.info)


def last_of[S: Step](steps: Sequence[Step], kind: type[S]) -> S | None:
    return next((step for step in reversed(steps) if isinstance(step, kind)), None)


def maker_of(dataset: Dataset | IterableDataset, column: str) -> Step | None:
    """The latest step that made this column, if one was recorded."""
    return next((step for step in reversed(steps_of(dataset)) if column in step.columns), None)


def steps_since(earlier: Dataset, later: Dataset) -> list[Step]:
    """The steps of `later` that `earlier` has not taken."""
    taken = {step.id for step in steps_of(earlier)}
    return [step for step in steps_of(later) if step.id not in taken]


def descends_from(steps: Sequence[Step], ancestors: Sequence[str]) -> bool:
    """Whether these steps began with those that have the ids `ancestors`, and no other dataset was joined in."""
    ids = [step.id for step in steps]
    is_one_chain = all(step.follows in ancestors or step.follows in ids for step in steps[len(ancestors) :])
    return bool(ancestors) and ids[: len(ancestors)] == list(ancestors) and is_one_chain


def record(info: DatasetInfo, steps: Sequence[Step], fingerprint: str = "") -> None:
    """Append steps. One that has no id yet gets one, from the recipe so far and the fingerprint of its rows."""
    for step in steps:
        if not step.id:
            earlier = _steps_in(info)
            origin = info.description + fingerprint + to_json(step)
            step = replace(step, id=_digest(origin), follows=earlier[-1].id if earlier else "")
        text = to_json(step).replace(">", "\\u003e")
        info.description += f"\n<!-- hf_selection recipe {FORMAT} {text} -->"


def read_steps(stored: Sequence[Json], version: int) -> list[Step]:
    """Steps from parsed JSON in this format."""
    steps: list[Step] = []
    for one in stored:
        steps.append(_read_step(one, version, steps[-1].id if steps else ""))
    return steps


def as_code(steps: Sequence[Step]) -> str:
    """Python that takes the same steps."""
    lines = ["import hf_selection as hfs", ""]
    numbers = {step.id: number for number, step in enumerate(steps, 1)}
    for previous, step in zip([None, *steps], steps):
        if previous is not None and step.follows != previous.id:
            start = f"from step {numbers[step.follows]}" if step.follows in numbers else "from the start"
            lines.append(f"# Datasets were concatenated. The steps of another part, {start}:")
        lines.append(step.code())
    return "\n".join(lines)


def _steps_in(info: DatasetInfo) -> list[Step]:
    return list(_parse(info.description))


@lru_cache(maxsize=32)
def _parse(description: str) -> tuple[Step, ...]:
    steps: dict[str, Step] = {}
    for version, text in _LINE.findall(description):
        check_format(int(version), FORMAT, "This dataset's recipe")
        step = _read_step(json.loads(text), int(version), next(reversed(steps), ""))
        steps.setdefault(step.id, step)
    return tuple(steps.values())


def _read_step(stored: Json, version: int, previous: str) -> Step:
    kind = ScoreStep if "inputs" in stored else _KINDS.get(stored["call"])
    if kind is None:
        raise ValueError(f"The recipe has a step {stored['call']!r}, which is unknown. Upgrade hf_selection.")
    if version == 1:
        stored = _from_format_1(stored, kind, previous)
    return from_json(stored, kind)


def _from_format_1(stored: Json, kind: type[Step], previous: str) -> Json:
    """Format 1 had no ids, and kept the keywords for `generate` among the settings."""
    migrated = stored | {"id": _digest(to_json(stored)), "follows": previous}
    if kind is GenerateStep:
        ours = {field.name for field in fields(GenerateSettings)}
        migrated["options"] = {name: value for name, value in stored["settings"].items() if name not in ours}
    return migrated


def _digest(text: str) -> str:
    return xxhash.xxh3_64_hexdigest(text.encode())
