"""What the training runs behind the pipelines share."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import regex
import torch
from datasets import Dataset
from tqdm.auto import tqdm
from transformers import (
    PreTrainedModel,
    PrinterCallback,
    ProgressCallback,
    Trainer,
    TrainerControl,
    TrainerState,
    TrainingArguments,
)
from transformers.distributed import DistributedConfig

from hf_selection.data.defaults import Hyperparameters
from hf_selection.data.digests import dataset_digest, digest
from hf_selection.data.fields import holders_of, values_of
from hf_selection.data.rows import Rows
from hf_selection.data.stored import public_name
from hf_selection.models import devices
from hf_selection.models.checkpoint import AutoClass, Checkpoint, errors_only
from hf_selection.models.options import TrainingOptions
from hf_selection.models.resuming import SaveWeightsOnEachMachine, checkpoint_folder, last_whole_checkpoint
from hf_selection.runtime import processes
from hf_selection.text.arrays import as_text, joined

logger = logging.getLogger(__name__)
Example = dict[str, object]
type TrainerDataset = Any  # a `datasets.Dataset`, which the Trainer takes though its annotations do not say so

_WORD = regex.compile(r"(?V1)\p{Han}|[\p{L}--\p{Han}]+")
_LONGEST_EAGER = 512  # tokens. Eager attention takes memory by their square.
_ROWS_SAMPLED = 200
_CHARACTERS_SAMPLED = 300


@dataclass(frozen=True, kw_only=True)
class Run:
    """A way to train a model."""

    model: Checkpoint
    hyperparameters: Hyperparameters
    shard: bool = False  # whether to divide the model among the processes, by FSDP2

    def __post_init__(self) -> None:
        if self.shard and processes.count() == 1:
            raise ValueError("`shard=` divides a model among processes. Start several with `accelerate launch`.")

    def options(self) -> TrainingOptions:
        """What trains another model the same way. It names no local path."""
        return TrainingOptions(model=public_name(self.model.name), **self.hyperparameters._asdict())

    @property
    def is_sharded(self) -> bool:
        """Whether no process holds the whole model and optimizer, on our word or on the launcher's."""
        launcher_flags = [os.environ.get(f"ACCELERATE_USE_{name}", "") for name in ("FSDP", "DEEPSPEED")]
        return self.shard or "true" in map(str.lower, launcher_flags)

    def require_script(self, dataset: Dataset, columns: Sequence[str], example: str) -> None:
        """Refuse a model whose vocabulary lacks the letters of most words, before it trains for nothing."""
        tokenizer = self.model.tokenizer
        words = sample_words(dataset, columns)
        foreign = [word for word in words if not word.isascii()]
        lost = [word for word in foreign if tokenizer.unk_token_id in tokenizer.encode(word, add_special_tokens=False)]
        if len(lost) > len(words) / 2:
            raise ValueError(
                f"{self.model.name} has no tokens for most words of this data, such as {lost[0]!r}. "
                f"Choose a model that knows the language, such as {example}."
            )

    def _load(self, kind: AutoClass, **options: object) -> PreTrainedModel:
        if self.shard:
            options["distributed_config"] = DistributedConfig(fsdp_size=processes.count())
        is_short = self.hyperparameters.max_length <= _LONGEST_EAGER
        if is_short and self._in_bf16 and devices.default_device().type == "cpu":
            options["attn_implementation"] = "eager"  # the fused kernel's backward pass takes four times as long
        with errors_only():
            return self.model.load(kind, dtype=torch.float32, **options)

    @property
    def _in_bf16(self) -> bool:
        dtype = devices.choose_dtype("auto", self.model.config, torch.float32, devices.default_device())
        return dtype == torch.bfloat16

    def _checkpoint_folder(self, seed: int, data: Sequence[Dataset], *details: object) -> Path | None:
        """Where this run on these rows keeps its checkpoints, for a rerun to find. A sharded run keeps none."""
        if self.is_sharded:
            return None
        run = self.model.revision, self.hyperparameters, seed, details
        return checkpoint_folder(lambda: digest(run, *map(dataset_digest, data)))

    def _arguments[Arguments: TrainingArguments](
        self, kind: type[Arguments], folder: Path, seed: int, max_steps: int, **more: Any
    ) -> Arguments:
        """The Trainer's arguments for these settings on this machine, with no logging service."""
        device = devices.default_device()
        arguments = kind(
            output_dir=str(folder),
            num_train_epochs=self.hyperparameters.epochs,
            max_steps=max_steps,
            per_device_train_batch_size=self.hyperparameters.batch_size,
            per_device_eval_batch_size=self.hyperparameters.batch_size,
            learning_rate=self.hyperparameters.learning_rate,
            seed=seed,
            save_total_limit=1,
            save_on_each_node=True,  # each machine has a folder of its own
            use_cpu=device.type == "cpu",
            bf16=self._in_bf16,
            dataloader_pin_memory=device.type == "cuda",
            report_to="none",
            logging_strategy="no",
            disable_tqdm=True,
            remove_unused_columns=False,
            **more,
        )
        use_one_gpu(arguments)
        return arguments


def hyperparameters_from(options: TrainingOptions, defaults: Hyperparameters) -> Hyperparameters:
    return Hyperparameters(
        epochs=options.epochs or defaults.epochs,
        batch_size=options.batch_size or defaults.batch_size,
        learning_rate=options.learning_rate or defaults.learning_rate,
        max_length=options.max_length or defaults.max_length,
    )


def use_one_gpu(arguments: TrainingArguments) -> None:
    """Without a launcher, the Trainer would use all GPUs and multiply the batch size by their number."""
    if arguments.n_gpu > 1:
        logger.warning(
            "Training on 1 of %d GPUs. To use all, start with `accelerate launch --multi_gpu`.", arguments.n_gpu
        )
        arguments._n_gpu = 1


def train(trainer: Trainer, rows: int, folder: Path | None) -> None:
    """Train under one labelled progress bar, from the last whole checkpoint in `folder`."""
    device = "CPU" if trainer.args.device.type == "cpu" else "GPU"
    hardware = f"{processes.count()} {device} processes" if processes.count() > 1 else f"one {device}"
    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(_Progress(f"Training on {rows:,} rows, {hardware}"))
    trainer.add_callback(SaveWeightsOnEachMachine())
    checkpoint = last_whole_checkpoint(folder) if folder else None
    with errors_only():  # on loading the best epoch, the Trainer calls tied weights missing
        trainer.train(resume_from_checkpoint=checkpoint)


class _Progress(ProgressCallback):
    """Shows an epoch's figures beside the bar. The Trainer would print every log among a command's results."""

    def __init__(self, label: str) -> None:
        super().__init__()
        self.label = label

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: object
    ) -> None:
        # Steps before a resumed run took no time, and must not count for the time that is left.
        self.current_step = state.global_step
        if state.is_world_process_zero:
            # With `leave=None` it goes when done, if it stands under the bar of `compare`.
            self.training_bar = tqdm(
                desc=self.label, total=state.max_steps, initial=state.global_step, leave=None, dynamic_ncols=True
            )

    def on_log(
        self,
        args: TrainingArguments,
        state: TrainerState,
        control: TrainerControl,
        logs: dict[str, float] | None = None,
        **kwargs: object,
    ) -> None:
        shown = {name: value for name, value in (logs or {}).items() if name in ("training_accuracy", "eval_loss")}
        if self.training_bar is not None and shown:
            self.training_bar.set_postfix(shown, refresh=False)


def for_collator(dataset: Dataset, names: list[str]) -> TrainerDataset:
    """These columns as plain values. The collator tokenizes, so nothing is written to a cache."""
    holders = dict.fromkeys(one for name in names for one in holders_of(dataset.data.schema, name))
    return dataset.with_format(None).select_columns(list(holders))


def texts(examples: list[Example], name: str) -> list[str]:
    return as_text(values_of(pa.Table.from_pylist(examples), name)).to_pylist()


def sample_words(dataset: Dataset, columns: Sequence[str]) -> list[str]:
    """The first words of rows from all over the dataset."""
    sample = joined(Rows.of(dataset, columns).sample(_ROWS_SAMPLED)).to_pylist()
    return [word for text in sample for word in _WORD.findall(text[:_CHARACTERS_SAMPLED])]
