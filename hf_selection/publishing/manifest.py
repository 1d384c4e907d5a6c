"""What happened to a dataset, as `recipe.json` stores it and the card and the report tell it."""

import json
import re
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow.compute as pc
from datasets import Dataset, DatasetDict

from hf_selection import __version__
from hf_selection.comparison.result import Comparison
from hf_selection.core import recipe
from hf_selection.core.columns import ROW_ID, splits_of, train_split
from hf_selection.core.rows import read_column, read_numbers

FILE = "recipe.json"
FORMAT = 1
UNRECORDED = "removed by a step that was not recorded, such as plain filter"
SCORES = {  # what each score column means
    "rouge_recall": "The share of the target's tokens that its source holds.",
    "entailment": "The probability that the source entails the target.",
    "tfidf": "The mean TF-IDF weight of the row's tokens.",
    "covariance": "The row's mean covariance with the others of its mini-batch.",
    "confidence": "The mean probability that the model gave the right answer during training.",
    "variability": "The standard deviation of that probability.",
    "margin": "How far the right answer led the best other one. Below 0, the model preferred another.",
    "forgetting_events": "How often the row went from right to wrong.",
    "loss": "The row's mean loss during training.",
}


@dataclass
class Manifest:
    rows_in: int | None
    kept: int  # rows of the result's train split that are as they came
    regenerated: int
    removed: dict[str, int]  # by reason
    splits: dict[str, int]
    steps: list[recipe.Step]
    unrecorded: list[str]  # score columns that no step accounts for
    source: str | None = None
    license: str | None = None
    command: str | None = None
    task: dict[str, Any] = field(default_factory=dict)  # what `hf-selection compare` needs to train as the command did
    comparison: dict[str, Any] | None = None
    data_files: dict[str, dict[str, list[str]]] = field(default_factory=dict)  # by config, then by split
    files: list[str] = field(default_factory=list)  # all that we wrote, and so all that we may replace
    version: str = __version__
    format: int = FORMAT

    @classmethod
    def of(cls, data: Dataset | DatasetDict, full: Dataset | DatasetDict | None, comparison: Comparison | None) -> Self:
        result, whole = train_split(data), None if full is None else train_split(full)
        if whole is not None and len(whole) < len(result):
            raise ValueError(
                f"`full` has {len(whole)} rows and the result {len(result)}. Pass the rows before selection as `full`."
            )
        steps, earlier = recipe.steps_of(result), [] if whole is None else recipe.steps_of(whole)
        removed = dict(sum((Counter(step.get("removed")) for step in steps if step not in earlier), Counter[str]()))
        if whole is not None:
            rest = len(whole) - len(result) - sum(removed.values())
            removed = removed | {UNRECORDED: rest} if rest >= 0 else {UNRECORDED: len(whole) - len(result)}
        regenerated = int(generated_rows(result).sum())
        return cls(
            rows_in=None if whole is None else len(whole),
            kept=len(result) - regenerated,
            regenerated=regenerated,
            removed={reason: count for reason, count in removed.items() if count},
            splits={name: len(split) for name, split in splits_of(data).items()},
            steps=steps,
            unrecorded=[
                name for name in SCORES if name in result.column_names and recipe.maker_of(result, name) is None
            ],
            source=_hub_source(result),
            license=result.info.license or None,
            comparison=asdict(comparison) if comparison else None,
        )

    @classmethod
    def read(cls, file: Path) -> Self:
        try:
            stored = json.loads(file.read_bytes())
            version, _ = stored["format"], stored["data_files"]
        except (ValueError, KeyError, TypeError):
            raise ValueError(f"{file} was not written by hf_selection. Use another folder.") from None
        recipe.check_format(version, FORMAT, str(file))
        return cls(**stored)

    def to_bytes(self) -> bytes:
        return (json.dumps(asdict(self), indent=2, ensure_ascii=False) + "\n").encode()

    def compared(self) -> Comparison | None:
        return Comparison(**self.comparison) if self.comparison else None

    def counts(self) -> list[tuple[str, int]]:
        """Rows in, kept, regenerated and removed; the reasons for removal are apart, in `removed`."""
        counts = {
            "rows in": self.rows_in,
            "kept": self.kept,
            "regenerated": None if self.task.get("command") == "prune" else self.regenerated,
            "removed": sum(self.removed.values()),
        }
        return [(name, count) for name, count in counts.items() if count is not None]

    def code(self) -> str:
        """Python that takes the same steps."""
        return "\n".join(["import hf_selection as hfs", "", *map(_step_code, self.steps)])


def generated_rows(dataset: Dataset) -> np.ndarray:
    ours = "generated" in dataset.column_names and any(name.startswith("original_") for name in dataset.column_names)
    return read_numbers(dataset, "generated") == 1 if ours else np.zeros(len(dataset), bool)


def rows_that_stayed(result: Dataset, full: Dataset) -> np.ndarray | None:
    """Which rows of `full` the result holds, if `row_id` can tell."""
    if ROW_ID not in result.column_names:
        return np.ones(len(full), bool) if len(result) == len(full) else None
    ids = read_column(result, ROW_ID)
    if ROW_ID in full.column_names:
        stayed = pc.is_in(read_column(full, ROW_ID), value_set=ids.combine_chunks()).to_numpy()
    else:
        stayed = np.isin(np.arange(len(full)), ids.to_numpy())
    return stayed if stayed.sum() == len(result) else None


def _hub_source(dataset: Dataset) -> str | None:
    found = (re.match(r"hf://datasets/([^@]+)@", url) for url in dataset.info.download_checksums or {})
    return next((match[1] for match in found if match), None)


def _step_code(step: recipe.Step) -> str:
    call, settings = step["call"], {key: value for key, value in step["settings"].items() if value is not None}
    tokenizer = settings.pop("tokenizer", "")
    settings.pop("fitted_on", None)
    listed = ", ".join(f"{key}={value!r}" for key, value in settings.items())
    if tokenizer.startswith("custom"):
        listed += ", tokenizer=your_tokenizer"
    if call == "ForgettingCallback":
        return f"# after training with callbacks=[forgetting]: {listed}\ndataset = forgetting.add_columns(dataset)"
    if call == "augment_with_generated":
        note = f"# the model: {step['model']!r}, with weights {step['weights']}"
        return f"{note}\ndataset = hfs.{call}(dataset, model, tokenizer, {listed})"
    if call[0].isupper():
        return f"dataset = hfs.score(dataset, hfs.{call}({listed}))"
    return f"dataset = hfs.{call}(dataset, {listed})"
