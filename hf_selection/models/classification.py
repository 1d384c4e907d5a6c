"""Training a text classifier, as `track` and the command `compare` do."""

import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import transformers
from datasets import Dataset
from transformers import BatchEncoding, Trainer, TrainerCallback

from hf_selection.data.columns import with_columns
from hf_selection.data.defaults import CLASSIFYING, ENGLISH_ENCODER, MULTILINGUAL_ENCODER
from hf_selection.data.rows import Rows, read_column
from hf_selection.models import shortcuts, training
from hf_selection.models.checkpoint import Checkpoint
from hf_selection.models.options import TrainingOptions
from hf_selection.text.arrays import as_text

_LENGTH = "hf_selection_length"
_BYTES_TOKENIZED_AT_ONCE = 1 << 20
_ENOUGH_STEPS = 900
_ENOUGH_STEPS_FOR_MANY = 1500
_MANY_CLASSES = 10
_MOST_EPOCHS = 10
_ATTENTION_DROPOUT = "attention_probs_dropout_prob"  # of BERT and its kin
_FOREIGN_FRACTION = 0.03  # of words with letters outside ASCII: English has under 1%, German about 10%


@dataclass(frozen=True, kw_only=True)
class Classification(training.Run):
    """A run on one text column or a pair. `label` must hold class numbers below `classes`."""

    text: Sequence[str]
    label: str
    classes: int
    freezes_lower_half: bool = False

    def run(
        self,
        train: Dataset,
        seed: int = 0,
        max_steps: int = -1,
        callbacks: Sequence[TrainerCallback] = (),
        *,
        resumable: bool = False,
    ) -> Trainer:
        """The Trainer after training. A `resumable` run goes on from where an interrupted job left it."""
        rows = with_columns(self.rows(train), {_LENGTH: self._lengths(train)})
        details = self.text, self.classes, self.freezes_lower_half
        folder = self._checkpoint_folder(seed, [rows], *details) if resumable else None
        tokenizer = self.model.tokenizer
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        with tempfile.TemporaryDirectory() as scratch:
            arguments = self._arguments(
                transformers.TrainingArguments,
                folder or Path(scratch),
                seed,
                max_steps,
                warmup_steps=0.06,
                train_sampling_strategy="group_by_length",
                length_column_name=_LENGTH,
                save_strategy="epoch" if folder else "no",
            )
            transformers.set_seed(seed)
            model = self._load(
                transformers.AutoModelForSequenceClassification,
                num_labels=self.classes,
                problem_type="single_label_classification",
                pad_token_id=tokenizer.pad_token_id,
                ignore_mismatched_sizes=True,
                **self._without_attention_dropout(),
            )
            shortcuts.skip_unread_tokens(model)
            if self.freezes_lower_half:
                shortcuts.freeze_lower_half(model)
            trainer = Trainer(model, arguments, self._collate, rows, callbacks=list(callbacks))
            training.train(trainer, len(rows), folder)
        return trainer

    def logits(self, trainer: Trainer, rows: Dataset) -> np.ndarray:
        trainer.args.train_sampling_strategy = "sequential"  # grouping by length would reorder the predictions too
        logits = trainer.predict(self.rows(rows)).predictions
        return logits[0] if isinstance(logits, tuple) else logits

    def evaluate(self, trainer: Trainer, rows: Dataset) -> dict[str, float]:
        predicted = self.logits(trainer, rows).argmax(1)
        gold = read_column(rows, self.label).to_numpy()
        hits = np.bincount(gold[predicted == gold], minlength=self.classes)
        mentions = np.bincount(predicted, minlength=self.classes) + np.bincount(gold, minlength=self.classes)
        f1 = 2 * hits[mentions > 0] / mentions[mentions > 0]
        return {"accuracy": float(np.mean(predicted == gold)), "macro_f1": float(f1.mean())}

    def rows(self, dataset: Dataset) -> training.TrainerDataset:
        """The dataset as the Trainer gets it."""
        return training.for_collator(dataset, [*self.text, self.label])

    def _without_attention_dropout(self) -> dict[str, float]:
        """A CPU spends a tenth of a step on its random numbers. It is off everywhere, so that devices agree."""
        return {_ATTENTION_DROPOUT: 0.0} if hasattr(self.model.config, _ATTENTION_DROPOUT) else {}

    def _lengths(self, dataset: Dataset) -> np.ndarray:
        """In tokens. Batches that are grouped by characters hold a quarter more, all of it padding."""
        lengths: list[int] = []
        for table in Rows.of(dataset, self.text).tables(_BYTES_TOKENIZED_AT_ONCE):
            batch = self._tokenized([as_text(table[name]).to_pylist() for name in self.text], padding=False)
            lengths += map(len, batch["input_ids"])
        return np.array(lengths)

    def _tokenized(self, columns: list[list[str]], *, padding: bool) -> BatchEncoding:
        first, *second = columns
        longest = min(self.hyperparameters.max_length, self.model.longest)
        return self.model.tokenizer(
            first, second[0] if second else None, truncation=True, max_length=longest, padding=padding
        )

    def _collate(self, examples: list[training.Example]) -> dict[str, torch.Tensor]:
        batch = self._tokenized([training.texts(examples, name) for name in self.text], padding=True)
        batch["labels"] = [example[self.label] for example in examples]
        return {name: torch.from_numpy(np.array(values)) for name, values in batch.items()}


def classification_for(
    rows: Dataset, text: Sequence[str], label: str, classes: int, options: TrainingOptions
) -> Classification:
    """A run on these rows: by default of a model that suits the text, and with more epochs for fewer rows."""
    batch_size = options.batch_size or CLASSIFYING.batch_size
    enough_steps = _ENOUGH_STEPS_FOR_MANY if classes > _MANY_CLASSES else _ENOUGH_STEPS
    enough_epochs = math.ceil(enough_steps * batch_size / len(rows))
    epochs = min(max(enough_epochs, CLASSIFYING.epochs), _MOST_EPOCHS)
    run = Classification(
        model=Checkpoint(options.model or default_encoder(rows, text)),
        hyperparameters=training.hyperparameters_from(options, CLASSIFYING._replace(epochs=epochs)),
        shard=bool(options.shard),
        text=text,
        label=label,
        classes=classes,
    )
    run.require_script(rows, text, MULTILINGUAL_ENCODER)
    return run


def default_encoder(rows: Dataset, text: Sequence[str]) -> str:
    words = training.sample_words(rows, text)
    foreign_words = sum(not word.isascii() for word in words)
    return MULTILINGUAL_ENCODER if foreign_words > _FOREIGN_FRACTION * len(words) else ENGLISH_ENCODER
