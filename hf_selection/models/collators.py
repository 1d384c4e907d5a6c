"""Batches of (source, target) pairs of plain text, for a model that learns to write the targets."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np
import pyarrow as pa
import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from hf_selection.data.batches import batch_table
from hf_selection.data.defaults import FINETUNING
from hf_selection.data.fields import reads_from
from hf_selection.data.readers.values import mixed_chats
from hf_selection.models.batching import IGNORED, attention_mask, pad
from hf_selection.models.chat import end_of_answer, prompts_of
from hf_selection.models.checkpoint import longest_input
from hf_selection.models.prompts import Prompter
from hf_selection.text.arrays import as_text
from hf_selection.text.spans import with_unsupported_marked
from hf_selection.text.tokenizer import Tokenizer

Examples = Sequence[Mapping[str, object]]


class PairCollator:
    """Tokenizes each batch. A decoder-only model takes no loss on the prompt."""

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        model: PreTrainedModel,
        *,
        source: str = "abstract",
        target: str = "title",
        prompt: str | None = None,
        max_length: int = FINETUNING.max_length,
    ) -> None:
        self.tokenizer = tokenizer
        self.source = source
        self.target = target
        self.longest_target = min(max_length, longest_input(tokenizer, model.config) // 2)
        self.prompter = Prompter(tokenizer, model.config, prompt, max_length, self.longest_target, target=target)
        end = end_of_answer(tokenizer) if self.prompter.is_chat else tokenizer.eos_token_id
        self._ending = [end] if isinstance(end, int) else []

    def __call__(self, examples: Examples) -> dict[str, torch.Tensor]:
        return self._batch(self._pairs(examples))

    def _pairs(self, examples: Examples) -> pa.Table:
        names = [self.source, self.target]
        read = [column for column in examples[0] if any(reads_from(name, column) for name in names)]
        if not all(any(reads_from(name, column) for column in read) for name in names):
            raise ValueError(
                f"The rows lack the column {self.source!r} or {self.target!r}. Pass the texts as they are, with "
                "`remove_unused_columns=False` in the training arguments."
            )
        return batch_table(pa.table({name: _as_column([row[name] for row in examples]) for name in read}), names)

    def _batch(self, pairs: pa.Table) -> dict[str, torch.Tensor]:
        inputs, _ = self.prompter(prompts_of(pairs[self.source]))
        labels = self._encoded(self._written(pairs))["input_ids"]
        if self.prompter.continues:
            answers = [ids + self._ending for ids in labels]
            labels = [[IGNORED] * len(prompt) + answer for prompt, answer in zip(inputs, answers)]
            inputs = [prompt + answer for prompt, answer in zip(inputs, answers)]
        return {
            "input_ids": pad(inputs, self.tokenizer.pad_token_id or 0),
            "attention_mask": attention_mask(inputs),
            "labels": pad(labels, IGNORED),
        }

    def _written(self, pairs: pa.Table) -> list[str]:
        """The targets as the model writes them: after a plain prompt, with a space first."""
        space = " " if self.prompter.continues and not self.prompter.is_chat else ""
        return [space + text for text in as_text(pairs[self.target]).to_pylist()]

    def _encoded(self, targets: list[str], *, with_offsets: bool = False) -> Mapping[str, list]:
        continues = self.prompter.continues
        return self.tokenizer(
            text_target=targets,
            add_special_tokens=not continues,
            truncation=True,
            max_length=self.longest_target - continues,
            return_offsets_mapping=with_offsets,
        )


class MaskingCollator(PairCollator):
    """A collator for pairs of plain text, with which a model takes no loss on the words that the source lacks.

    So it learns from every human target, but not to invent. Its decoder still reads the masked words. Words are
    compared as `RougeRecall` compares them. Set `remove_unused_columns=False` in the training arguments.

    Args:
        tokenizer: The model's. It must be able to give offsets, as all that are built on `tokenizers` can.
        model: An encoder-decoder or decoder-only model. It is not changed.
        source, target: The two columns.
        prompt, max_length: As for `augment_with_generated`. The target is cut to `max_length` too.
        language: A Snowball stemmer for all words, in place of one for each script.

    Raises:
        ValueError: The tokenizer gives no offsets; or, from a batch, the rows lack the columns.
    """

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        model: PreTrainedModel,
        *,
        source: str = "abstract",
        target: str = "title",
        prompt: str | None = None,
        max_length: int = FINETUNING.max_length,
        language: str | None = None,
    ) -> None:
        if not getattr(tokenizer, "is_fast", False):
            raise ValueError("This tokenizer cannot say which letters a token stands for. Load it with AutoTokenizer.")
        super().__init__(tokenizer, model, source=source, target=target, prompt=prompt, max_length=max_length)
        self._words = Tokenizer(language=language)
        self._shift = getattr(model, "prepare_decoder_input_ids_from_labels", None)
        self._start = getattr(model.config, "decoder_start_token_id", None)

    def __call__(self, examples: Examples) -> dict[str, torch.Tensor]:
        pairs = self._pairs(examples)
        batch = self._batch(pairs)
        labels = batch["labels"]
        if not self.prompter.continues:  # the model would make these of the masked labels
            batch["decoder_input_ids"] = self._decoder_inputs(labels)
        sources = self._words(pairs[self.source])
        targets = self._written(pairs)
        offsets = self._encoded(targets, with_offsets=True)["offset_mapping"]
        for row, source in enumerate(np.split(sources.values, sources.offsets[1:-1])):
            places = torch.nonzero(labels[row] != IGNORED)[:, 0]
            labels[row, places[self._unsupported_tokens(targets[row], source, offsets[row])]] = IGNORED
        return batch

    def _unsupported_tokens(self, target: str, source: np.ndarray, offsets: list[tuple[int, int]]) -> list[int]:
        parts = with_unsupported_marked(target, source, self._words)
        marks = (is_unsupported for text, is_unsupported in parts for _ in text)
        marked_before = [0, *accumulate(map(int, marks))]
        return [token for token, (start, end) in enumerate(offsets) if marked_before[end] > marked_before[start]]

    def _decoder_inputs(self, labels: torch.Tensor) -> torch.Tensor:
        if self._shift is not None:
            return self._shift(labels=labels)
        shifted = torch.nn.functional.pad(labels[:, :-1], (1, 0), value=self._start)
        return shifted.masked_fill(shifted == IGNORED, self.tokenizer.pad_token_id or 0)


def _as_column(values: list[object]) -> pa.Array:
    is_chat = any(isinstance(value, list) and value and isinstance(value[0], dict) for value in values)
    return mixed_chats(values) if is_chat else pa.array(values)
