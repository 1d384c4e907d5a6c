"""What the scorers that load a model share."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
import transformers

from hf_selection.core import models, recipe

_WIDTH_STEP = 8


class Pretrained:
    """A Hub model or a model folder, fixed at one revision and loaded on first use."""

    def __init__(self, name: str, revision: str | None, dtype: str = "float32") -> None:
        self.name, self.revision = str(name), models.resolve_revision(str(name), revision)
        self.dtype = models.choose_dtype(dtype, self.config, torch.float32, models.default_device())

    def __getstate__(self) -> dict[str, Any]:
        """Without what was loaded, so that `map` hashes and copies only the identity."""
        return {"name": self.name, "revision": self.revision, "dtype": self.dtype}

    def settings(self) -> dict[str, Any]:
        dtype = str(self.dtype).removeprefix("torch.")
        return {"model": recipe.public_name(self.name), "revision": self.revision, "dtype": dtype}

    @cached_property
    def config(self) -> Any:
        return transformers.AutoConfig.from_pretrained(self.name, revision=self.revision, trust_remote_code=False)

    @cached_property
    def tokenizer(self) -> Any:
        return transformers.AutoTokenizer.from_pretrained(self.name, revision=self.revision, trust_remote_code=False)

    @property
    def longest(self) -> int:
        return models.longest_input(self.tokenizer, self.config)

    @cached_property
    def _batcher(self) -> models.Batcher:
        return models.Batcher(models.token_budget(models.default_device()) // 2)

    def run(self, kind: Any, encoded: Any, read: Callable[[Any, torch.Tensor], torch.Tensor]) -> np.ndarray:
        """`read(outputs, attention mask)` for each tokenized row, from the model as loaded by the Auto class `kind`.

        How far a row is padded depends on that row alone, so its result does not depend on the rows around it.
        """
        if "_model" not in vars(self):
            with models.errors_only():  # about weights that this use of the model does not need
                loaded = kind.from_pretrained(
                    self.name, revision=self.revision, dtype=self.dtype, trust_remote_code=False
                )
            self._model = models.for_inference(loaded.to(models.default_device()))
        widths = [min(self.longest, -(-max(1, len(ids)) // _WIDTH_STEP) * _WIDTH_STEP) for ids in encoded["input_ids"]]

        def forward(batch: list[int]) -> np.ndarray:
            inputs = {}
            for key, values in encoded.items():
                filler = (self.tokenizer.pad_token_id or 0) if key == "input_ids" else 0
                inputs[key] = models.pad([values[row] for row in batch], filler, width=widths[batch[0]])
                inputs[key] = inputs[key].to(self._model.device)
            return read(self._model(**inputs), inputs["attention_mask"]).float().cpu().numpy()

        return np.stack(self._batcher.run(forward, widths, alike=True))
