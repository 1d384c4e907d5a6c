"""What the training runs behind the commands share."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import regex
import torch
from datasets import Dataset
from datasets.fingerprint import Hasher
from transformers import PrinterCallback, ProgressCallback, Trainer
from transformers.trainer_utils import get_last_checkpoint

from hf_selection.core import models, processes
from hf_selection.core.checkpoint import Checkpoint, errors_only
from hf_selection.core.columns import content_digest, with_columns
from hf_selection.core.files import cache_folder
from hf_selection.core.rows import Rows
from hf_selection.text.arrays import as_text, joined

LENGTH = "hf_selection_length"
_WORD = regex.compile(r"(?V1)\p{Han}|[\p{L}--\p{Han}]+")
_ROWS_SAMPLED, _CHARACTERS_SAMPLED = 200, 300


@dataclass(frozen=True, kw_only=True)
class Run:
    model: Checkpoint
    epochs: float
    batch_size: int
    learning_rate: float
    max_length: int

    def settings(self) -> dict[str, Any]:
        return vars(self) | self.model.settings()

    def folder_for(self, seed: int, *data: Dataset) -> Path:
        """Where a run on these rows keeps its checkpoints, for a rerun to find."""
        return processes.on_main(
            lambda: cache_folder() / "runs" / Hasher.hash([self, seed, *map(content_digest, data)])
        )

    def require_script(self, dataset: Dataset, columns: Sequence[str], example: str) -> None:
        """Refuse a model whose vocabulary lacks the letters of most words, before it trains for nothing."""
        words, tokenizer = sample_words(dataset, columns), self.model.tokenizer
        foreign = [word for word in words if not word.isascii()]
        lost = [word for word in foreign if tokenizer.unk_token_id in tokenizer.encode(word, add_special_tokens=False)]
        if len(lost) > len(words) / 2:
            raise ValueError(
                f"{self.model.name} has no tokens for most words of this data, such as {lost[0]!r}. "
                f"Choose a model that knows the language, such as {example}."
            )

    def arguments(self, folder: str | Path, seed: int, max_steps: int) -> dict[str, Any]:
        """The `TrainingArguments` of these settings on this machine, with no logging service."""
        device = models.default_device()
        return {
            "output_dir": str(folder),
            "num_train_epochs": self.epochs,
            "max_steps": max_steps,
            "per_device_train_batch_size": self.batch_size,
            "per_device_eval_batch_size": self.batch_size,
            "learning_rate": self.learning_rate,
            "seed": seed,
            "save_total_limit": 1,
            "use_cpu": device.type == "cpu",
            "bf16": models.choose_dtype("auto", self.model.config, torch.float32, device) == torch.bfloat16,
            "dataloader_pin_memory": device.type == "cuda",
            "report_to": "none",
            "logging_strategy": "no",
            "disable_tqdm": True,
            "remove_unused_columns": False,
        }


def train(trainer: Trainer, *, resume: bool) -> None:
    """Train under one labelled progress bar, from the last whole checkpoint if asked."""
    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(_Progress(f"Training on {len(trainer.train_dataset):,} rows"))
    checkpoint = processes.on_main(lambda: _last_whole_checkpoint(trainer.args.output_dir)) if resume else None
    with errors_only():  # on loading the best epoch, the Trainer calls tied weights missing
        trainer.train(resume_from_checkpoint=checkpoint)


class _Progress(ProgressCallback):
    """Shows an epoch's figures beside the bar. The Trainer would print every log among a command's results."""

    def __init__(self, label: str) -> None:
        super().__init__()
        self.label = label

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        super().on_train_begin(args, state, control, **kwargs)
        if self.training_bar is not None:
            self.training_bar.set_description(self.label, refresh=False)
            self.training_bar.leave = None  # it goes when done, if it stands under the bar of `compare`

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **kwargs: Any) -> None:
        shown = {name: logs[name] for name in ("training_accuracy", "eval_loss") if name in logs}
        if self.training_bar is not None and shown:
            self.training_bar.set_postfix(shown, refresh=False)


def _last_whole_checkpoint(folder: str) -> str | None:
    while Path(folder).is_dir() and (last := get_last_checkpoint(folder)):
        state = Path(last, "trainer_state.json")  # the last file that the Trainer writes
        if state.exists() and state.read_bytes().rstrip().endswith(b"}"):
            return last
        shutil.rmtree(last)
    return None


def for_collator(dataset: Dataset, names: list[str]) -> Dataset:
    """These columns as plain values, and each row's size. The collator tokenizes, so nothing is written to a cache."""
    columns = dataset.with_format(None).select_columns(list(dict.fromkeys(names)))
    return with_columns(columns, {LENGTH: Rows.of(dataset, names).sizes})


def texts(rows: list[dict[str, Any]], name: str) -> list[str]:
    return as_text(pa.array([row[name] for row in rows])).to_pylist()


def sample_words(dataset: Dataset, columns: Sequence[str]) -> list[str]:
    """The first words of rows from all over the dataset."""
    sample = joined(Rows.of(dataset, columns).spread(_ROWS_SAMPLED)).to_pylist()
    return [word for text in sample for word in _WORD.findall(text[:_CHARACTERS_SAMPLED])]
