"""What the training runs behind the commands share."""

import contextlib
import shutil
import sys
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch
from datasets import Dataset
from datasets.fingerprint import Hasher
from transformers import AutoConfig, Trainer
from transformers.trainer_utils import get_last_checkpoint

from hf_selection.core import models, processes
from hf_selection.core.columns import content_digest, with_columns
from hf_selection.core.files import cache_folder
from hf_selection.core.rows import Rows
from hf_selection.text.arrays import as_text

LENGTH = "hf_selection_length"


def load_config(model: str, **overrides: Any) -> Any:
    return AutoConfig.from_pretrained(model, trust_remote_code=False, **overrides)


def hardware_arguments(config: Any) -> dict[str, Any]:
    """The `TrainingArguments` that suit this machine, with no logging service."""
    device = models.default_device()
    return {
        "use_cpu": device.type == "cpu",
        "bf16": models.choose_dtype("auto", config, torch.float32, device) == torch.bfloat16,
        "dataloader_pin_memory": device.type == "cuda",
        "report_to": "none",
        "logging_strategy": "no",
        "remove_unused_columns": False,
    }


def run_folder(settings: object, *data: Dataset) -> Path:
    """Where a run on these rows with these settings keeps its checkpoints, for a rerun to find."""
    return processes.on_main(lambda: cache_folder() / "runs" / Hasher.hash([settings, *map(content_digest, data)]))


def printing_to_stderr() -> contextlib.AbstractContextManager[Any]:
    """The Trainer's printing belongs beside its progress bar, not in a command's results."""
    return contextlib.redirect_stdout(sys.stderr)


def train(trainer: Trainer, *, resume: bool) -> None:
    """Train, from the last whole checkpoint if asked."""
    checkpoint = processes.on_main(lambda: _last_whole_checkpoint(trainer.args.output_dir)) if resume else None
    with printing_to_stderr():
        trainer.train(resume_from_checkpoint=checkpoint)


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
