"""Training a model to write targets, as `curate` and the command `compare` do."""

import math
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import torch
import transformers
from datasets import Dataset
from transformers import PreTrainedConfig, PreTrainedModel, TrainerControl, TrainerState, TrainingArguments

from hf_selection.data.defaults import FINETUNING, SMALL_GENERATOR
from hf_selection.data.rows import Rows
from hf_selection.models import training
from hf_selection.models.batching import IGNORED, attention_mask, pad
from hf_selection.models.checkpoint import Checkpoint
from hf_selection.models.generation import Generator
from hf_selection.models.options import TrainingOptions
from hf_selection.models.prompts import PROMPT_SETTING, Prompter
from hf_selection.models.sharding import local_shards, whole_model


@dataclass(frozen=True, kw_only=True)
class Finetuning(training.Run):
    """A run on pairs that each have a source and a target."""

    source: str
    target: str
    prompt: str | None = None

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
        folder = self._checkpoint_folder(seed, pairs, self.source, self.target, self.prompt) if resumable else None
        validates = len(pairs) > 1
        collator = _Collator(self)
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
            setattr(model.config, PROMPT_SETTING, collator.prompter.prompt)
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

    def predict(self, model: PreTrainedModel, pairs: Dataset) -> list[str]:
        """The trained model's best beam for each source."""
        targets = Rows.of(pairs, [self.target])
        generator = Generator(model, self.model.tokenizer, targets, max_length=self.hyperparameters.max_length)
        return [best for (best,) in generator(Rows.of(pairs, [self.source]))]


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
    if not _can_write(run.model.config):
        raise ValueError(
            f"{options.model} cannot write text. "
            f"Choose an encoder-decoder or decoder-only model, such as {SMALL_GENERATOR}."
        )
    run.require_script(rows, [target], "google/mt5-small")
    return run


def _can_write(config: PreTrainedConfig) -> bool:
    if config.is_encoder_decoder:
        return type(config) in transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING
    # BERT and its kin have a causal class too, which sees the answer unless the model was made as a decoder.
    is_encoder = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False)
    return type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and not is_encoder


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


class _Collator:
    def __init__(self, run: Finetuning) -> None:
        max_length = run.hyperparameters.max_length
        self.source = run.source
        self.target = run.target
        self.tokenizer = run.model.tokenizer
        self.longest_target = min(max_length, run.model.longest // 2)
        self.prompter = Prompter(self.tokenizer, run.model.config, run.prompt, max_length, self.longest_target)

    def __call__(self, examples: list[training.Example]) -> dict[str, torch.Tensor]:
        inputs = self.prompter(training.texts(examples, self.source))
        targets = training.texts(examples, self.target)
        if self.prompter.continues:
            encoded = self.tokenizer([" " + text for text in targets], add_special_tokens=False, verbose=False)
            answers = [[*ids[: self.longest_target - 1], self.tokenizer.eos_token_id] for ids in encoded.input_ids]
            labels = [[IGNORED] * len(prompt) + answer for prompt, answer in zip(inputs, answers)]
            inputs = [prompt + answer for prompt, answer in zip(inputs, answers)]
        else:
            labels = self.tokenizer(text_target=targets, truncation=True, max_length=self.longest_target).input_ids
        return {
            "input_ids": pad(inputs, self.tokenizer.pad_token_id or 0),
            "attention_mask": attention_mask(inputs),
            "labels": pad(labels, IGNORED),
        }
