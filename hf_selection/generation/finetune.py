"""Training a model to write targets, as `hf-selection curate --regenerate` does."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from datasets import Dataset

from hf_selection.core import models
from hf_selection.core.columns import keep_rows
from hf_selection.core.rows import Rows
from hf_selection.generation.generator import Generator
from hf_selection.generation.prompts import PROMPT_SETTING, Prompter
from hf_selection.selection.support import complete_pairs
from hf_selection.training import runs

_IGNORED_LABEL = -100


@dataclass(frozen=True)
class Finetuning:
    """The epochs, batch size and input length are Glazkova's. She gives no learning rate."""

    model: str
    source: str = "abstract"
    target: str = "title"
    epochs: float = 3
    batch_size: int = 4
    learning_rate: float = 4e-5
    max_length: int = 256
    prompt: str | None = None

    def folder_for(self, train: Dataset, validation: Dataset | None, seed: int) -> Path:
        settings = asdict(self), seed, models.resolve_revision(self.model, None)
        return runs.run_folder(settings, *(self._pairs(split) for split in (train, validation) if split is not None))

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
        config = runs.load_config(self.model)
        tokenizer = transformers.AutoTokenizer.from_pretrained(self.model, trust_remote_code=False)
        collator = _Collator(self, tokenizer, config)
        setattr(config, PROMPT_SETTING, collator.prompter.prompt)
        kind = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
        transformers.set_seed(seed)
        model = kind.from_pretrained(self.model, config=config, dtype=torch.float32, trust_remote_code=False)
        checks = self._pairs(validation) if validation is not None else None
        arguments = transformers.Seq2SeqTrainingArguments(
            output_dir=str(folder),
            num_train_epochs=self.epochs,
            max_steps=max_steps,
            per_device_train_batch_size=self.batch_size,
            per_device_eval_batch_size=self.batch_size,
            learning_rate=self.learning_rate,
            seed=seed,
            eval_strategy="epoch" if checks else "no",
            save_strategy="epoch" if resume or checks else "no",
            save_total_limit=1,
            load_best_model_at_end=bool(checks),
            prediction_loss_only=True,
            **runs.hardware_arguments(config),
        )
        trainer = transformers.Seq2SeqTrainer(
            model,
            arguments,
            data_collator=collator,
            train_dataset=self._pairs(train),
            eval_dataset=checks or None,
            processing_class=tokenizer,
        )
        runs.train(trainer, resume=resume)
        return trainer

    def predict(self, trainer: Any, pairs: Rows) -> list[str]:
        """The trained model's best beam for each source."""
        sources, targets = (Rows(pairs.table.select([name]), pairs.positions) for name in (self.source, self.target))
        settings: dict[str, Any] = {"prompt": None, "max_length": self.max_length, "dtype": "auto", "seed": 0}
        generator = Generator(
            trainer.model, trainer.processing_class, targets=targets, candidates=1, given={}, **settings
        )
        return [best for (best,) in generator(sources)]

    def _pairs(self, split: Dataset) -> Dataset:
        complete = complete_pairs(split, self.source, self.target)
        return keep_rows(runs.for_collator(split, [self.source, self.target]), complete)


class _Collator:
    def __init__(self, settings: Finetuning, tokenizer: Any, config: Any) -> None:
        self.settings, self.tokenizer = settings, tokenizer
        self.longest_target = min(settings.max_length, models.longest_input(tokenizer, config) // 2)
        self.prompter = Prompter(tokenizer, config, settings.prompt, settings.max_length, self.longest_target)

    def __call__(self, rows: list[dict[str, str]]) -> dict[str, torch.Tensor]:
        inputs = self.prompter(runs.texts(rows, self.settings.source))
        targets = runs.texts(rows, self.settings.target)
        if self.prompter.continues:
            written = self.tokenizer(
                [" " + text for text in targets], add_special_tokens=False, verbose=False
            ).input_ids
            written = [[*ids[: self.longest_target - 1], self.tokenizer.eos_token_id] for ids in written]
            labels = [[_IGNORED_LABEL] * len(prompt) + ids for prompt, ids in zip(inputs, written)]
            inputs = [prompt + ids for prompt, ids in zip(inputs, written)]
        else:
            labels = self.tokenizer(text_target=targets, truncation=True, max_length=self.longest_target).input_ids
        return {
            "input_ids": models.pad(inputs, self.tokenizer.pad_token_id or 0),
            "attention_mask": models.pad([[1] * len(ids) for ids in inputs], 0),
            "labels": models.pad(labels, _IGNORED_LABEL),
        }
