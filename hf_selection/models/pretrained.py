"""A named model that reads tokenized rows, for the scorers that need one."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np
import torch
from transformers import PreTrainedModel
from transformers.utils import ModelOutput

from hf_selection.models import devices
from hf_selection.models.batching import Batcher, pad
from hf_selection.models.checkpoint import AutoClass, Checkpoint, errors_only
from hf_selection.models.inference import for_inference

Encoded = Mapping[str, Sequence[Sequence[int]]]
Read = Callable[[ModelOutput, torch.Tensor], torch.Tensor]
_WIDTH_STEP = 8


class Pretrained(Checkpoint):
    """A model that is loaded on first use, by the `Auto` class `kind`."""

    def __init__(self, name: str, revision: str | None, kind: AutoClass, dtype: str = "float32") -> None:
        super().__init__(name, revision)
        self.kind = kind
        self.dtype = devices.choose_dtype(dtype, self.config, torch.float32, devices.default_device())

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"kind": self.kind, "dtype": self.dtype}

    def run(self, encoded: Encoded, read: Read) -> np.ndarray:
        """The results of `run_each`, which have one shape, as one array."""
        return np.stack(self.run_each(encoded, read))

    def run_each(self, encoded: Encoded, read: Read) -> list[np.ndarray]:
        """`read(outputs, attention mask)` for each tokenized row.

        How far a row is padded depends on that row alone, so its result does not depend on the rows around it.
        """
        model = self._model  # loaded here, as a batch that runs out of memory is taken to be too large
        widths = [self._width(len(ids)) for ids in encoded["input_ids"]]

        def forward(batch: list[int]) -> np.ndarray:
            inputs = {}
            for name, values in encoded.items():
                filler = (self.tokenizer.pad_token_id or 0) if name == "input_ids" else 0
                inputs[name] = pad([values[row] for row in batch], filler, width=widths[batch[0]]).to(model.device)
            return read(model(**inputs), inputs["attention_mask"]).float().cpu().numpy()

        return self._batcher.run(forward, widths, alike=True)

    def _width(self, length: int) -> int:
        steps = -(-max(1, length) // _WIDTH_STEP)
        return min(self.longest, steps * _WIDTH_STEP)

    @cached_property
    def _model(self) -> PreTrainedModel:
        with errors_only():
            model = self.load(self.kind, dtype=self.dtype)
        torch.nn.Module.to(model, devices.default_device())
        return for_inference(model)

    @cached_property
    def _batcher(self) -> Batcher:
        return Batcher(devices.token_budget(devices.default_device()) // 2)
