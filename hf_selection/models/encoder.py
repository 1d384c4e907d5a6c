"""A sentence encoder: unit vectors for texts of any length, and for each word of a sentence."""

import json
from functools import cached_property

import numpy as np
import torch
from transformers import AutoModel, BatchEncoding
from transformers.utils import ModelOutput

from hf_selection.data.matrices import unit
from hf_selection.data.stored import Json
from hf_selection.models.checkpoint import POOLING_FILE
from hf_selection.models.embeddings import mean_hidden_state
from hf_selection.models.pretrained import Pretrained
from hf_selection.text.arrays import Column, as_text

_SOURCE = "overflow_to_sample_mapping"  # for each window, the text that it is part of


class Encoder(Pretrained):
    """It pools as the model's own settings for sentence-transformers say, and else by the mean.

    A text that is longer than the model was trained for is read in windows, each of which counts by its length.
    """

    def __init__(self, name: str, revision: str | None = None) -> None:
        super().__init__(name, revision, AutoModel, "auto")

    @property
    def width(self) -> int:
        return self.config.hidden_size

    def of_texts(self, texts: Column) -> list[np.ndarray]:
        windows = self._windows(as_text(texts).to_pylist())
        owners = windows.pop(_SOURCE)
        pooled = self.run(windows, _first_hidden_state if self._pools_by_first_token else mean_hidden_state)
        lengths = np.array([len(ids) for ids in windows["input_ids"]])
        sums = np.zeros((len(texts), self.width), np.float32)
        np.add.at(sums, owners, unit(pooled) * lengths[:, None])
        return list(unit(sums))

    def of_words(self, sentences: Column) -> list[np.ndarray]:
        """For each list of words a matrix, with the mean of each word's pieces as they stand in the sentence."""
        words = [[word or "" for word in sentence or []] for sentence in sentences.to_pylist()]
        windows = self._windows([sentence or [""] for sentence in words], is_split_into_words=True)
        owners = windows.pop(_SOURCE)
        sums = [np.zeros((len(sentence), self.width), np.float32) for sentence in words]
        for window, states in enumerate(self.run_each(windows, _hidden_states)):
            places = np.array([-1 if word is None else word for word in windows.word_ids(window)])
            pieces = np.flatnonzero((places >= 0) & (places < len(sums[owners[window]])))
            np.add.at(sums[owners[window]], places[pieces], states[pieces])
        return [unit(one) for one in sums]

    def _windows(self, texts: list[str] | list[list[str]], *, is_split_into_words: bool = False) -> BatchEncoding:
        return self.tokenizer(
            texts,
            truncation=True,
            max_length=self._window_tokens,
            is_split_into_words=is_split_into_words,
            return_overflowing_tokens=True,
            return_attention_mask=True,
        )

    @cached_property
    def _window_tokens(self) -> int:
        trained_for = self._settings("sentence_bert_config.json").get("max_seq_length")
        return min(self.longest, trained_for or 512)

    @cached_property
    def _pools_by_first_token(self) -> bool:
        pooling = self._settings(POOLING_FILE)
        return bool(pooling.get("pooling_mode_cls_token")) or pooling.get("pooling_mode") == "cls"

    def _settings(self, name: str) -> Json:
        file = self.file(name)
        return {} if file is None else json.loads(file.read_bytes())


def _hidden_states(outputs: ModelOutput, mask: torch.Tensor) -> torch.Tensor:
    return outputs[0]


def _first_hidden_state(outputs: ModelOutput, mask: torch.Tensor) -> torch.Tensor:
    return outputs[0][:, 0]
