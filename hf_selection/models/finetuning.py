"""Training a model to write targets, as `curate` and the command `compare` do."""

import math
import tempfile
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
import transformers
from datasets import Dataset
from transformers import PreTrainedModel, TrainerControl, TrainerState, TrainingArguments

from hf_selection.data.defaults import FINETUNING, SMALL_GENERATOR
from hf_selection.data.rows import Rows
from hf_selection.models import training
from hf_selection.models.checkpoint import Checkpoint
from hf_selection.models.collators import MaskingCollator, PairCollator
from hf_selection.models.generation import Generator
from hf_selection.models.options import TrainingOptions
from hf_selection.models.prompts import can_write
from hf_selection.models.sharding import local_shards, whole_model


@dataclass(frozen=True, kw_only=True)
class Finetuning(training.Run):
    """A run on pairs that each have a source and a target."""

    source: str
    target: str
    prompt: str | None = None
    masks: bool = False  # the words that a source lacks
    language: str | None = None

    def options(self) -> TrainingOptions:
        return replace(super().options(), prompt=self.prompt)

    def run(
        self,
        train: Dataset,
        validation: Dataset | None = None,
        seed: int = 0,
        max_steps: int = -1,
        *,
        resumable: bool = False,
    ) -> PreTrainedModel:
        """The whole model after training: that of the epoch with the best validation loss, or of the last one.

        A `resumable` run goes on from where an interrupted job left it.
        """
        pairs = [training.for_collator(split, [self.source, self.target]) for split in (train, validation) if split]
        folder = (
            self._checkpoint_folder(seed, pairs, self.source, self.target, self.prompt, self.masks, self.language)
            if resumable
            else None
        )
        validates = len(pairs) > 1
        with tempfile.TemporaryDirectory() as scratch:
            arguments = self._arguments(
                transformers.Seq2SeqTrainingArguments,
                folder or Path(scratch),
                seed,
                max_steps,
                eval_strategy="epoch" if validates else "no",
                save_strategy="epoch" if folder else "no",
                load_best_model_at_end=validates and folder is not None,
                prediction_loss_only=True,
            )
            transformers.set_seed(seed)
            is_seq2seq = self.model.config.is_encoder_decoder
            model = self._load(transformers.AutoModelForSeq2SeqLM if is_seq2seq else transformers.AutoModelForCausalLM)
            collator = self._collator(model)
            collator.prompter.remember_in(model.config)
            trainer = transformers.Seq2SeqTrainer(
                model,
                arguments,
                data_collator=collator,
                train_dataset=pairs[0],
                eval_dataset=pairs[1] if validates else None,
                processing_class=self.model.tokenizer,
                callbacks=[_KeepBestEpoch(model)] if validates and folder is None else [],
            )
            training.train(trainer, len(train), folder)
        return whole_model(trainer.model_wrapped)

    def generator(self, model: PreTrainedModel, pairs: Dataset, seed: int = 0, candidates: int = 1) -> Generator:
        """The trained model, ready to write targets like those of these pairs."""
        targets = Rows.of(pairs, [self.target])
        max_length = self.hyperparameters.max_length
        return Generator(model, self.model.tokenizer, targets, max_length=max_length, seed=seed, candidates=candidates)

    def _collator(self, model: PreTrainedModel) -> PairCollator:
        kind = partial(MaskingCollator, language=self.language) if self.masks else PairCollator
        return kind(
            self.model.tokenizer,
            model,
            source=self.source,
            target=self.target,
            prompt=self.prompt,
            max_length=self.hyperparameters.max_length,
        )


def finetuning_for(rows: Dataset, source: str, target: str, options: TrainingOptions) -> Finetuning:
    """A run of a model that can write these targets.

    Raises:
        ValueError: The model is an encoder, or has no tokens for the targets' script.
    """
    run = Finetuning(
        model=Checkpoint(options.model or SMALL_GENERATOR),
        hyperparameters=training.hyperparameters_from(options, FINETUNING),
        shard=bool(options.shard),
        source=source,
        target=target,
        prompt=options.prompt,
    )
    if not can_write(run.model.config):
        raise ValueError(
            f"{options.model} cannot write text. "
            f"Choose an encoder-decoder or decoder-only model, such as {SMALL_GENERATOR}."
        )
    run.require_script(rows, [target], "google/mt5-small")
    return run


class _KeepBestEpoch(transformers.TrainerCallback):
    """`load_best_model_at_end` for a run without checkpoints: each process keeps its part of the weights in memory."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._model = model
        self._best_loss = math.inf
        self._best_shards: list[torch.Tensor] = []

    def on_evaluate(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: object
    ) -> None:
        loss = state.log_history[-1]["eval_loss"]
        if loss < self._best_loss:
            self._best_loss = loss
            self._best_shards = [shard.to("cpu", copy=True) for shard in local_shards(self._model)]

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: object
    ) -> None:
        for shard, best in zip(local_shards(self._model), self._best_shards):
            shard.copy_(best)
