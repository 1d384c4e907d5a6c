"""Training a model to write targets, as `hf-selection curate --regenerate` and `compare` do."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from datasets import Dataset

from hf_selection.core import models
from hf_selection.core.checkpoint import Checkpoint
from hf_selection.core.columns import keep_rows
from hf_selection.core.defaults import FINETUNING, SMALL_GENERATOR
from hf_selection.core.rows import Rows
from hf_selection.generation.generator import Generator
from hf_selection.generation.prompts import PROMPT_SETTING, Prompter
from hf_selection.selection.support import complete_pairs
from hf_selection.training import runs
from hf_selection.training.heads import IGNORED


@dataclass(frozen=True, kw_only=True)
class Finetuning(runs.Run):
    source: str
    target: str
    prompt: str | None = None

    def run(
        self,
        train: Dataset,
        validation: Dataset | None,
        folder: Path,
        seed: int = 0,
        max_steps: int = -1,
        *,
        resume: bool = True,
    ) -> Any:
        """Train from the last checkpoint in `folder`. The Trainer ends with the epoch of best validation loss."""
        collator, is_seq2seq = _Collator(self), self.model.config.is_encoder_decoder
        transformers.set_seed(seed)
        model = self.model.load(
            transformers.AutoModelForSeq2SeqLM if is_seq2seq else transformers.AutoModelForCausalLM, dtype=torch.float32
        )
        setattr(model.config, PROMPT_SETTING, collator.prompter.prompt)
        checks = self._pairs(validation) if validation is not None else None
        arguments = transformers.Seq2SeqTrainingArguments(
            **self.arguments(folder, seed, max_steps),
            eval_strategy="epoch" if checks else "no",
            save_strategy="epoch" if resume or checks else "no",
            load_best_model_at_end=bool(checks),
            prediction_loss_only=True,
        )
        trainer = transformers.Seq2SeqTrainer(
            model,
            arguments,
            data_collator=collator,
            train_dataset=self._pairs(train),
            eval_dataset=checks or None,
            processing_class=self.model.tokenizer,
        )
        runs.train(trainer, resume=resume)
        return trainer

    def predict(self, trainer: Any, pairs: Dataset) -> list[str]:
        """The trained model's best beam for each source."""
        targets = Rows.of(pairs, [self.target])
        generator = Generator(trainer.model, trainer.processing_class, targets, max_length=self.max_length)
        return [best for (best,) in generator(Rows.of(pairs, [self.source]))]

    def _pairs(self, split: Dataset) -> Dataset:
        complete = complete_pairs(split, self.source, self.target)
        return keep_rows(runs.for_collator(split, [self.source, self.target]), complete)


def finetuning_for(rows: Dataset, source: str, target: str, model: str, given: dict[str, Any]) -> Finetuning:
    """A run of a model that can write these targets."""
    run = Finetuning(model=Checkpoint(model), source=source, target=target, **FINETUNING | given)
    if not _can_write(run.model.config):
        raise ValueError(
            f"{model} cannot write text. Choose an encoder-decoder or decoder-only model, such as {SMALL_GENERATOR}."
        )
    run.require_script(rows, [target], "google/mt5-small")
    return run


def _can_write(config: Any) -> bool:
    if config.is_encoder_decoder:
        return type(config) in transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING
    # BERT and its kin have a causal class too, which sees the answer unless the model was made as a decoder.
    is_encoder = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False)
    return type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and not is_encoder


class _Collator:
    def __init__(self, run: Finetuning) -> None:
        self.source, self.target, self.tokenizer = run.source, run.target, run.model.tokenizer
        self.longest_target = min(run.max_length, run.model.longest // 2)
        self.prompter = Prompter(self.tokenizer, run.model.config, run.prompt, run.max_length, self.longest_target)

    def __call__(self, rows: list[dict[str, str]]) -> dict[str, torch.Tensor]:
        inputs, targets = self.prompter(runs.texts(rows, self.source)), runs.texts(rows, self.target)
        if self.prompter.continues:
            encoded = self.tokenizer([" " + text for text in targets], add_special_tokens=False, verbose=False)
            written = [[*ids[: self.longest_target - 1], self.tokenizer.eos_token_id] for ids in encoded.input_ids]
            labels = [[IGNORED] * len(prompt) + ids for prompt, ids in zip(inputs, written)]
            inputs = [prompt + ids for prompt, ids in zip(inputs, written)]
        else:
            labels = self.tokenizer(text_target=targets, truncation=True, max_length=self.longest_target).input_ids
        return {
            "input_ids": models.pad(inputs, self.tokenizer.pad_token_id or 0),
            "attention_mask": models.pad([[1] * len(ids) for ids in inputs], 0),
            "labels": models.pad(labels, IGNORED),
        }
