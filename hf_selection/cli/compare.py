"""`hf-selection compare`."""

import argparse
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import Dataset, concatenate_datasets, load_dataset

import hf_selection as hfs
from hf_selection.cli.job import TRAINING_OPTIONS, training_options
from hf_selection.cli.prune import DEFAULT_MODEL
from hf_selection.core import processes
from hf_selection.core.columns import keep_rows, with_columns
from hf_selection.core.files import scratch_folder, write_whole
from hf_selection.core.models import resolve_revision
from hf_selection.core.rows import Rows, read_column
from hf_selection.generation.finetune import Finetuning
from hf_selection.publishing import card, folder, manifest
from hf_selection.publishing.report import with_comparison
from hf_selection.selection.labels import CLASS, numbered
from hf_selection.selection.support import complete_pairs
from hf_selection.text.arrays import as_text
from hf_selection.training.classifier import classification_for

_HELD_OUT = 0.1


def run(options: argparse.Namespace) -> list[str]:
    place = Path(options.folder)
    facts = folder.read_manifest(place)
    task = facts.task
    if not task or not (facts.removed or facts.regenerated):
        raise ValueError(
            f"{place} holds all its rows as they came, or was not written by curate or prune. "
            "There is nothing to compare."
        )
    data = folder.load_folder(place)
    parts = [data["train"], *([load_dataset(str(place.resolve()), "removed", split="train")] if facts.removed else [])]
    split = next((name for name in ("validation", "test") if name in data), None)
    held_out = [data[split]] if split else []
    if not split:
        masks = [np.random.default_rng(0).permutation(len(part)) < round(_HELD_OUT * len(part)) for part in parts]
        held_out = [_as_it_came(keep_rows(part, mask), task) for part, mask in zip(parts, masks)]
        parts = [keep_rows(part, ~mask) for part, mask in zip(parts, masks)]
    full = [_as_it_came(part, task) for part in parts]
    names = [task["source"], task["target"]] if task["command"] == "curate" else [*task["text"], task["label"]]
    sets = [concatenate_datasets([one.select_columns(names) for one in group]) for group in (parts[:1], full, held_out)]

    settings = {name: task[name] for name in TRAINING_OPTIONS if task.get(name) is not None} | training_options(options)
    prepare = _for_titles if task["command"] == "curate" else _for_classes
    (kept, everything, checks), train, defaults = prepare(sets, task, options.model, settings)
    if not len(checks):
        raise ValueError("No complete row is held out to evaluate on. Add a validation split to the data.")
    result = hfs.compare(
        {"selected": kept},
        full=everything,
        train=train,
        seeds=options.seeds,
        selection_seconds={"selected": task["seconds"]},
        **defaults | ({"metric": options.metric} if options.metric else {}),
    )
    facts.comparison = asdict(result)
    processes.on_main(lambda: _record(place, facts))
    where = f"the {split} split" if split else "a held-out tenth of the rows, which the selection saw"
    return [f"Evaluated on {where} ({len(checks):,} rows).", "", *repr(result).splitlines()]


def _as_it_came(rows: Dataset, task: dict[str, Any]) -> Dataset:
    original = f"original_{task.get('target')}"
    return with_columns(rows, {task["target"]: read_column(rows, original)}) if original in rows.column_names else rows


def _for_titles(
    sets: list[Dataset], task: dict[str, Any], model: str | None, settings: dict[str, Any]
) -> tuple[list[Dataset], Callable[..., Any], dict[str, Any]]:
    source, target, language = task["source"], task["target"], task["language"]
    finetuning = Finetuning(model or task.get("model", "google-t5/t5-small"), source, target, **settings)
    sets = [keep_rows(one, complete_pairs(one, source, target)) for one in sets]
    texts = {name: as_text(read_column(sets[2], name)).to_pylist() for name in (source, target)}
    revision = resolve_revision(finetuning.model, None)

    def train(dataset: Dataset, seed: int, max_steps: int = -1, _weights: str = revision) -> dict[str, float]:
        with scratch_folder() as scratch:
            trainer = finetuning.run(dataset, None, scratch, seed, max_steps, resume=False)
        predictions = finetuning.predict(trainer, Rows(pa.table(texts)))
        return hfs.TitleQuality(language=language).compute(
            predictions=predictions, references=texts[target], sources=texts[source]
        )

    return sets, train, {"metric": "rouge1"}


def _for_classes(
    sets: list[Dataset], task: dict[str, Any], model: str | None, settings: dict[str, Any]
) -> tuple[list[Dataset], Callable[..., Any], dict[str, Any]]:
    sets, classes = numbered(sets, task["label"])
    sets = [keep_rows(one, read_column(one, CLASS).to_numpy() >= 0) for one in sets]
    classification = classification_for(
        len(sets[1]), model or task.get("model", DEFAULT_MODEL), task["text"], classes, **settings
    )
    checks, revision = (
        Rows.of(sets[2], [*task["text"], CLASS]).take(np.arange(len(sets[2]))).to_pydict(),
        resolve_revision(classification.model, None),
    )

    def train(dataset: Dataset, seed: int, max_steps: int = -1, _weights: str = revision) -> dict[str, float]:
        return classification.evaluate(classification.run(dataset, seed, max_steps), Dataset.from_dict(checks))

    return sets, train, {"metric": "macro_f1", "label": CLASS}


def _record(place: Path, facts: manifest.Manifest) -> None:
    files = {card.FILE: card.render_card(facts, folder.existing_card(place)), manifest.FILE: facts.to_bytes()}
    if (page := place / folder.REPORT).exists() and (comparison := facts.compared()):
        files[folder.REPORT] = with_comparison(page.read_text("utf-8"), comparison).encode()
    for name, content in files.items():
        write_whole(place / name, content)
