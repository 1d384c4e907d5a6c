"""What `curate` and `prune` do alike: read DATA, and write DIR."""

import argparse
import contextlib
import shlex
import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import datasets
import numpy as np
from datasets import Dataset, DatasetDict

from hf_selection.cli.main import build_parser
from hf_selection.core import processes, recipe
from hf_selection.core.columns import keep_rows, on_train, with_reasons
from hf_selection.core.files import scratch_folder
from hf_selection.core.rows import require_columns, require_text
from hf_selection.inputs.load import Loaded, load
from hf_selection.inputs.names import find_column
from hf_selection.publishing import folder
from hf_selection.publishing.manifest import Manifest
from hf_selection.publishing.report import render_report

TRAINING_OPTIONS = ("epochs", "batch_size", "learning_rate", "max_length", "prompt")
_PATH_OPTIONS = ("model", "regenerate", "scorer_model")


@dataclass
class Job:
    options: argparse.Namespace
    loaded: Loaded
    checkpoints: list[Path] = field(default_factory=list)  # they let a rerun resume, until the job is done
    started: float = field(default_factory=time.perf_counter)

    @property
    def train(self) -> Dataset:
        return self.loaded.data["train"]

    def column(self, name: str, option: str, *, text: bool = True) -> str:
        found = find_column(self.train.column_names, name) or name
        require_columns(self.train.column_names, [found], f"Name the right one with {option}.")
        require_text(self.train.data.schema, [found] if text else [])
        return found

    def elapsed(self) -> float:
        return round(time.perf_counter() - self.started, 1)

    def finish(
        self,
        changed: Dataset,
        reasons: np.ndarray,
        task: dict[str, Any],
        *,
        scored: Dataset | None = None,
        trainer: Any = None,
        **columns: Any,
    ) -> list[str]:
        """Write DIR, and return the lines to print.

        Args:
            changed: Every row of the train split, as it now stands.
            reasons: Why each row goes, or "".
            scored: The rows before any was regenerated, for the report.
            columns: Which columns the report should quote.
        """
        result = on_train(self.loaded.data, lambda _: keep_rows(changed, reasons == ""))
        facts = Manifest.of(result, changed, None)
        facts.removed, facts.task = recipe.count_reasons(reasons), task
        facts.source, facts.license, facts.command = (
            self.loaded.name,
            self.options.license or self.loaded.license,
            self._command(),
        )
        out = Path(self.options.out)

        def write() -> None:
            with folder.drafting(out) as draft:
                folder.write_dataset(draft, facts, DatasetDict(result), with_reasons(changed, reasons))
                page = render_report(
                    facts, result, changed if scored is None else scored, stayed=reasons == "", **columns
                )
                (draft / folder.REPORT).write_text(page, encoding="utf-8")
                if trainer is not None:
                    trainer.model.save_pretrained(draft / folder.MODEL)
                    trainer.processing_class.save_pretrained(draft / folder.MODEL)
                folder.write_description(draft, facts, folder.existing_card(out))

        processes.on_main(write)
        counts = [*facts.counts(), *((f"  {reason}", count) for reason, count in facts.removed.items())]
        width = max(len(name) for name, _ in counts)
        lines = [f"{name:<{width}} {count:>9,}" for name, count in counts]
        if not facts.removed:
            lines.append('Nothing was removed, so there is no config "removed".')
        return [
            *lines,
            f"Wrote {out}: open {out / folder.REPORT}" + (f"; the model is in {out / folder.MODEL}" if trainer else ""),
        ]

    def _command(self) -> str:
        """The command with the options that differ from their defaults, and without local paths."""
        start = [
            self.options.command,
            f"./{self.loaded.name}" if self.loaded.name.startswith("-") else self.loaded.name,
            "--out",
            "selected",
        ]
        defaults, words = vars(build_parser().parse_args(start)), ["hf-selection", *start]
        for name, value in vars(self.options).items():
            if name not in ("data", "out") and value != defaults[name]:
                flag, value = (
                    f"--{name.replace('_', '-')}",
                    recipe.public_name(value) if name in _PATH_OPTIONS else value,
                )
                for one in value if isinstance(value, list) else [value]:
                    words += (
                        [flag] if one is True else [f"{flag}={one}"] if str(one).startswith("-") else [flag, str(one)]
                    )
        return shlex.join(words)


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
        folder.check_splits(job.loaded.data)
        yield job
    for path in job.checkpoints if processes.is_main() else []:
        shutil.rmtree(path, ignore_errors=True)


def training_options(options: argparse.Namespace) -> dict[str, Any]:
    """Those that the user gave."""
    return {name: value for name in TRAINING_OPTIONS if (value := getattr(options, name, None)) is not None}
