"""Training a text classifier, as `hf-selection prune` and `compare` do."""

import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from datasets import Dataset

from hf_selection.core import models
from hf_selection.core.rows import read_column
from hf_selection.selection.labels import CLASS
from hf_selection.training import runs

_ENOUGH_STEPS, _FEWEST_EPOCHS, _MOST_EPOCHS = 1500, 3, 10


@dataclass(frozen=True)
class Classification:
    """A run on one text column or a pair. `label` must hold class numbers below `classes`."""

    model: str
    text: Sequence[str]
    label: str
    classes: int
    epochs: float
    batch_size: int = 32
    learning_rate: float = 1e-4
    max_length: int = 128

    def run(
        self,
        train: Dataset,
        seed: int = 0,
        max_steps: int = -1,
        callbacks: Sequence[Any] = (),
        folder: Path | None = None,
    ) -> Any:
        """The Trainer after training. With a `folder`, it keeps a checkpoint there and resumes from it."""
        config = runs.load_config(self.model, num_labels=self.classes, problem_type="single_label_classification")
        tokenizer = transformers.AutoTokenizer.from_pretrained(self.model, trust_remote_code=False)
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        config.pad_token_id = tokenizer.pad_token_id
        transformers.set_seed(seed)
        with models.errors_only():  # a new classification head is no news
            model = transformers.AutoModelForSequenceClassification.from_pretrained(
                self.model, config=config, dtype=torch.float32, ignore_mismatched_sizes=True, trust_remote_code=False
            )
        longest = min(self.max_length, models.longest_input(tokenizer, config))

        def collate(rows: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
            encoded = tokenizer(
                *(runs.texts(rows, name) for name in self.text), truncation=True, max_length=longest, padding=True
            )
            return {
                name: torch.from_numpy(np.array(values))
                for name, values in {**encoded, "labels": [row[self.label] for row in rows]}.items()
            }

        with tempfile.TemporaryDirectory() as scratch:
            arguments = transformers.TrainingArguments(
                output_dir=str(folder or scratch),
                num_train_epochs=self.epochs,
                max_steps=max_steps,
                per_device_train_batch_size=self.batch_size,
                per_device_eval_batch_size=self.batch_size,
                learning_rate=self.learning_rate,
                warmup_steps=0.06,
                seed=seed,
                train_sampling_strategy="group_by_length",
                length_column_name=runs.LENGTH,
                save_strategy="epoch" if folder else "no",
                save_total_limit=1,
                **runs.hardware_arguments(config),
            )
            trainer = transformers.Trainer(
                model, arguments, data_collator=collate, train_dataset=self._rows(train), callbacks=list(callbacks)
            )
            runs.train(trainer, resume=folder is not None)
        return trainer

    def logits(self, trainer: Any, rows: Dataset) -> np.ndarray:
        trainer.args.train_sampling_strategy = "sequential"  # grouping by length would reorder the predictions too
        with runs.printing_to_stderr():
            logits = trainer.predict(self._rows(rows)).predictions
        return logits[0] if isinstance(logits, tuple) else logits

    def evaluate(self, trainer: Any, rows: Dataset) -> dict[str, float]:
        predicted, gold = self.logits(trainer, rows).argmax(1), read_column(rows, self.label).to_numpy()
        hits, guesses, truths = (
            np.bincount(values, minlength=self.classes) for values in (gold[predicted == gold], predicted, gold)
        )
        present = guesses + truths > 0
        return {
            "accuracy": float(np.mean(predicted == gold)),
            "macro_f1": float(np.mean(2 * hits[present] / (guesses + truths)[present])),
        }

    def _rows(self, dataset: Dataset) -> Dataset:
        return runs.for_collator(dataset, [*self.text, self.label])


def classification_for(rows: int, model: str, text: Sequence[str], classes: int, **settings: Any) -> Classification:
    """A run on the column `CLASS`. A small set gets more epochs, as it needs more before the model has learned it."""
    needed = math.ceil(_ENOUGH_STEPS * settings.get("batch_size", Classification.batch_size) / rows)
    return Classification(
        model, text, CLASS, classes, **{"epochs": min(max(needed, _FEWEST_EPOCHS), _MOST_EPOCHS), **settings}
    )
