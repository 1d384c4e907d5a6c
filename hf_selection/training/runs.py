"""What the training runs behind the commands share."""

import contextlib
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from datasets.fingerprint import Hasher
from transformers import AutoConfig, Trainer
from transformers.trainer_utils import get_last_checkpoint

from hf_selection.core import models, processes
from hf_selection.core.columns import digest
from hf_selection.core.pieces import cache_folder
from hf_selection.core.rows import Rows
from hf_selection.text.arrays import as_text, is_text


def load_config(model: str, **overrides: Any) -> Any:
    try:
        return AutoConfig.from_pretrained(model, trust_remote_code=False, **overrides)
    except OSError as error:
        raise ValueError(f"Could not load the model {model!r}. Give a Hub id or a model folder.\n{error}") from error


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


def run_folder(settings: object, *data: Rows) -> Path:
    """Where a run on these rows with these settings keeps its checkpoints, so that the same command finds them again."""
    content = [[digest(rows.take(piece)) for piece in rows.pieces(1 << 24, any_order=False)] for rows in data]
    return processes.on_main(lambda: cache_folder() / "runs" / Hasher.hash([settings, content]))


def train(trainer: Trainer, *, resume: bool) -> None:
    """Train, from the last whole checkpoint if asked. The Trainer's printing goes to stderr, beside its progress bar."""
    checkpoint = processes.on_main(lambda: _last_whole_checkpoint(trainer.args.output_dir)) if resume else None
    with contextlib.redirect_stdout(sys.stderr):
        trainer.train(resume_from_checkpoint=checkpoint)


def _last_whole_checkpoint(folder: str) -> str | None:
    while Path(folder).is_dir() and (last := get_last_checkpoint(folder)):
        state = Path(last, "trainer_state.json")  # the last file that the Trainer writes
        if state.exists() and state.read_bytes().rstrip().endswith(b"}"):
            return last
        shutil.rmtree(last)
    return None


@contextlib.contextmanager
def removed_on_success(folders: list[Path]) -> Iterator[list[Path]]:
    """Remove the folders in the list once the block ends without an error. After an error they let a rerun resume."""
    yield folders
    processes.gather(None)
    for folder in folders if processes.is_main() else []:
        shutil.rmtree(folder, ignore_errors=True)


class RowsDataset(torch.utils.data.Dataset):
    """Hands the collator plain strings to tokenize, so that nothing is written to a cache."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: list[int]) -> list[dict[str, Any]]:
        table = self.rows.take(np.array(indices))
        return pa.table({name: as_text(column) if is_text(column.type) else column for name, column in zip(table.column_names, table.columns)}).to_pylist()
