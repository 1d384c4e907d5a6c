"""Texts as vectors."""

import json
import re
from functools import cached_property
from itertools import chain

import numpy as np
import torch
from safetensors import safe_open
from transformers import AutoModel
from transformers.utils import ModelOutput

from hf_selection.models.pretrained import Pretrained
from hf_selection.text.arrays import offsets_of

_TABLE = re.compile(r"(^|\.)(word_embeddings?|embed_tokens|tok_embeddings|embed_in|wte|shared|embedding)\.weight$")


class Embedder(Pretrained):
    def __init__(self, name: str, revision: str | None) -> None:
        super().__init__(name, revision, AutoModel)

    def from_table(self, texts: list[str]) -> np.ndarray:
        """The mean of the input embeddings of all a text's tokens, special ones left out. Zero for an empty text."""
        backend = self.tokenizer.backend_tokenizer
        backend.no_truncation()
        backend.no_padding()
        rows = [encoding.ids for encoding in backend.encode_batch_fast(texts, add_special_tokens=False)]
        offsets = offsets_of([len(row) for row in rows])
        ids = torch.from_numpy(np.fromiter(chain.from_iterable(rows), np.int64, offsets[-1]))
        return torch.nn.functional.embedding_bag(ids, self._table, torch.from_numpy(offsets[:-1])).numpy()

    def from_encoder(self, texts: list[str]) -> np.ndarray:
        """The mean of the last hidden states."""
        encoded = self.tokenizer(texts, truncation=True, max_length=self.longest, return_attention_mask=True)
        return self.run(encoded, mean_hidden_state)

    @cached_property
    def _table(self) -> torch.Tensor:
        shards = ["model.safetensors"]
        index = self.file("model.safetensors.index.json")
        if index is not None:
            places = json.loads(index.read_bytes())["weight_map"]
            shards = [shard for name, shard in places.items() if _TABLE.search(name)][:1]
        for file in filter(None, map(self.file, shards)):
            with safe_open(file, "pt") as weights:
                for name in filter(_TABLE.search, weights.keys()):
                    return weights.get_tensor(name).float()
        raise ValueError(f"Found no embedding table in safetensors files of {self.name}. Pass `encoder=True`.")


def mean_hidden_state(outputs: ModelOutput, mask: torch.Tensor) -> torch.Tensor:
    total = (outputs[0].float() * mask[..., None]).sum(1)
    return total / mask.sum(1, keepdim=True).clamp(min=1)
