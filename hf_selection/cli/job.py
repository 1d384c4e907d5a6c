"""What `curate` and `prune` do alike: read DATA, and write DIR."""

import argparse
import contextlib
import shlex
import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import datasets
import numpy as np
from datasets import Dataset, DatasetDict

from hf_selection.cli.parser import build_parser
from hf_selection.core import processes, recipe
from hf_selection.core.columns import keep_rows, on_train, with_reasons
from hf_selection.core.files import scratch_folder
from hf_selection.core.rows import require_columns, require_text
from hf_selection.inputs.load import Loaded, load
from hf_selection.inputs.names import find_column
from hf_selection.publishing import folder
from hf_selection.publishing.manifest import Manifest
from hf_selection.publishing.parquet import check_splits
from hf_selection.publishing.report import render_report

_PATH_OPTIONS = ("model", "regenerate", "scorer_model")


class Job:
    def __init__(self, options: argparse.Namespace, loaded: Loaded) -> None:
        self.options, self.loaded, self.train = options, loaded, loaded.data["train"]
        self.task: dict[str, Any] = {"command": options.command}  # what `compare` needs to train as this job did
        self.checkpoints: list[Path] = []  # they let a rerun resume, until the job is done
        self._started = time.perf_counter()

    def column(self, name: str, option: str, *, text: bool = True) -> str:
        found = find_column(self.train.column_names, name) or name
        require_columns(self.train.column_names, [found], f"Name the right one with {option}.")
        require_text(self.train.data.schema, [found] if text else [])
        return found

    def stop_clock(self) -> None:
        """Note how long the selection took, for `compare` to count."""
        self.task["seconds"] = round(time.perf_counter() - self._started, 1)

    def finish(
        self, changed: Dataset, reasons: np.ndarray, *, scored: Dataset, trainer: Any = None, **columns: Any
    ) -> list[str]:
        """Write DIR, and return the lines to print.

        Args:
            changed: Every row of the train split, as it now stands.
            reasons: Why each row goes, or "".
            scored: The rows before any was regenerated, for the report.
            columns: Which columns the report should quote.
        """
        out, stayed = Path(self.options.out), reasons == ""
        result = DatasetDict(on_train(self.loaded.data, lambda _: keep_rows(changed, stayed)))
        facts = Manifest.of(result, changed, None)
        facts.removed, facts.task = recipe.count_reasons(reasons), self.task
        facts.source, facts.license = self.loaded.name, self.options.license or self.loaded.license
        facts.command = _command_line(self.options, self.loaded.name)

        def write() -> None:
            with folder.drafting(out) as draft:
                folder.write_dataset(draft, facts, result, with_reasons(changed, reasons))
                page = render_report(facts, result, scored, stayed=stayed, **columns)
                (draft / folder.REPORT).write_text(page, encoding="utf-8")
                if trainer is not None:
                    trainer.model.save_pretrained(draft / folder.MODEL)
                    trainer.processing_class.save_pretrained(draft / folder.MODEL)
                folder.write_description(draft, facts, folder.existing_card(out))

        processes.on_main(write)
        model = f"; the model is in {out / folder.MODEL}" if trainer else ""
        return [*_summary(facts), f"Wrote {out}: open {out / folder.REPORT}{model}"]


@contextlib.contextmanager
def started(options: argparse.Namespace, wanted: Sequence[str]) -> Iterator[Job]:
    out, data = Path(options.out), Path(options.data)
    if data.exists() and data.resolve().is_relative_to(out.resolve()):
        raise ValueError(f"{data} lies in {out}, where the result would replace it. Choose another folder for --out.")
    processes.on_main(lambda: folder.check_writable(out))
    if not processes.is_main():
        datasets.disable_progress_bars()
    with scratch_folder() as scratch:
        job = Job(options, load(options.data, wanted, scratch, options.encoding, options.config))
        check_splits(job.loaded.data)
        yield job
    if processes.is_main():
        for path in job.checkpoints:
            shutil.rmtree(path, ignore_errors=True)


def _summary(facts: Manifest) -> Iterator[str]:
    counts = [*facts.counts(), *((f"  {reason}", count) for reason, count in facts.removed.items())]
    width = max(len(name) for name, _ in counts)
    yield from (f"{name:<{width}} {count:>9,}" for name, count in counts)
    if not facts.removed:
        yield 'Nothing was removed, so there is no config "removed".'


def _command_line(options: argparse.Namespace, data: str) -> str:
    """The command with the options that differ from their defaults, and without local paths."""
    words = [options.command, f"./{data}" if data.startswith("-") else data, "--out", "selected"]
    defaults = vars(build_parser().parse_args(words))
    for name, value in vars(options).items():
        if name in ("data", "out") or value == defaults[name]:
            continue
        flag = f"--{name.replace('_', '-')}"
        for one in value if isinstance(value, list) else [value]:
            text = recipe.public_name(one) if name in _PATH_OPTIONS else str(one)
            words += [flag] if one is True else [f"{flag}={text}"] if text.startswith("-") else [flag, text]
    return shlex.join(["hf-selection", *words])
