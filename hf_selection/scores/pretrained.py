"""What the scorers that run a model share."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch

from hf_selection.core import models
from hf_selection.core.checkpoint import Checkpoint, errors_only

_WIDTH_STEP = 8


class Pretrained(Checkpoint):
    """A model that is loaded on first use, by the `Auto` class `kind`."""

    def __init__(self, name: str, revision: str | None, kind: Any, dtype: str = "float32") -> None:
        super().__init__(name, revision)
        self.kind, self.dtype = kind, models.choose_dtype(dtype, self.config, torch.float32, models.default_device())

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"kind": self.kind, "dtype": self.dtype}

    def run(self, encoded: Any, read: Callable[[Any, torch.Tensor], torch.Tensor]) -> np.ndarray:
        """`read(outputs, attention mask)` for each tokenized row.

        How far a row is padded depends on that row alone, so its result does not depend on the rows around it.
        """
        model = self._model  # loaded here, as a batch that runs out of memory is taken to be too large
        widths = [min(self.longest, -(-max(1, len(ids)) // _WIDTH_STEP) * _WIDTH_STEP) for ids in encoded["input_ids"]]

        def forward(batch: list[int]) -> np.ndarray:
            inputs, width = {}, widths[batch[0]]
            for key, values in encoded.items():
                filler = (self.tokenizer.pad_token_id or 0) if key == "input_ids" else 0
                inputs[key] = models.pad([values[row] for row in batch], filler, width=width).to(model.device)
            return read(model(**inputs), inputs["attention_mask"]).float().cpu().numpy()

        return np.stack(self._batcher.run(forward, widths, alike=True))

    @cached_property
    def _model(self) -> Any:
        with errors_only():
            return models.for_inference(self.load(self.kind, dtype=self.dtype).to(models.default_device()))

    @cached_property
    def _batcher(self) -> models.Batcher:
        return models.Batcher(models.token_budget(models.default_device()) // 2)
