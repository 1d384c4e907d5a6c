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

from hf_selection.core.checkpoint import Checkpoint, errors_only
from hf_selection.core.defaults import CLASSIFYING, ENGLISH_ENCODER, MULTILINGUAL_ENCODER
from hf_selection.core.rows import read_column
from hf_selection.selection.labels import CLASS
from hf_selection.training import runs

_ENOUGH_STEPS, _FEWEST_EPOCHS, _MOST_EPOCHS = 1500, 3, 10
_FOREIGN_SHARE = 0.03  # of words with letters outside ASCII: English has under 1%, German about 10%


@dataclass(frozen=True, kw_only=True)
class Classification(runs.Run):
    """A run on one text column or a pair. `label` must hold class numbers below `classes`."""

    text: Sequence[str]
    label: str
    classes: int

    def run(
        self,
        train: Dataset,
        seed: int = 0,
        max_steps: int = -1,
        callbacks: Sequence[Any] = (),
        folder: Path | None = None,
    ) -> Any:
        """The Trainer after training. With a `folder`, it keeps a checkpoint there and resumes from it."""
        tokenizer = self.model.tokenizer
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        transformers.set_seed(seed)
        with errors_only():
            model = self.model.load(
                transformers.AutoModelForSequenceClassification,
                num_labels=self.classes,
                problem_type="single_label_classification",
                pad_token_id=tokenizer.pad_token_id,
                dtype=torch.float32,
                ignore_mismatched_sizes=True,
            )
        with tempfile.TemporaryDirectory() as scratch:
            arguments = transformers.TrainingArguments(
                **self.arguments(folder or scratch, seed, max_steps),
                warmup_steps=0.06,
                train_sampling_strategy="group_by_length",
                length_column_name=runs.LENGTH,
                save_strategy="epoch" if folder else "no",
            )
            trainer = transformers.Trainer(
                model, arguments, data_collator=self._collate, train_dataset=self._rows(train), callbacks=[*callbacks]
            )
            runs.train(trainer, resume=folder is not None)
        return trainer

    def logits(self, trainer: Any, rows: Dataset) -> np.ndarray:
        trainer.args.train_sampling_strategy = "sequential"  # grouping by length would reorder the predictions too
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

    def _collate(self, rows: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
        texts, longest = (runs.texts(rows, name) for name in self.text), min(self.max_length, self.model.longest)
        batch = self.model.tokenizer(*texts, truncation=True, max_length=longest, padding=True)
        batch["labels"] = [row[self.label] for row in rows]
        return {name: torch.from_numpy(np.array(values)) for name, values in batch.items()}


def classification_for(
    rows: Dataset, text: Sequence[str], classes: int, model: str | None, given: dict[str, Any]
) -> Classification:
    """A run on the column `CLASS`, by default of a model that suits the text, and with more epochs for fewer rows."""
    settings = CLASSIFYING | given
    needed = math.ceil(_ENOUGH_STEPS * settings["batch_size"] / len(rows))
    settings.setdefault("epochs", min(max(needed, _FEWEST_EPOCHS), _MOST_EPOCHS))
    if model is None:
        words = runs.sample_words(rows, text)
        is_foreign = sum(not word.isascii() for word in words) > _FOREIGN_SHARE * len(words)
        model = MULTILINGUAL_ENCODER if is_foreign else ENGLISH_ENCODER
    run = Classification(model=Checkpoint(model), text=text, label=CLASS, classes=classes, **settings)
    run.require_script(rows, text, MULTILINGUAL_ENCODER)
    return run
