"""A callback's stored state: named arrays and a little JSON, as safetensors. Nothing is pickled."""

import base64
import json
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from hf_selection.core.recipe import check_format

FORMAT = 1
_FACTS = "facts"


class State(NamedTuple):
    arrays: dict[str, np.ndarray]
    facts: dict[str, Any]

    def to_bytes(self) -> bytes:
        facts = np.frombuffer(json.dumps({**self.facts, "format": FORMAT}).encode(), np.uint8)
        return safetensors.numpy.save({_FACTS: facts, **self.arrays})

    @classmethod
    def from_bytes(cls, data: bytes) -> "State":
        try:
            arrays = {name: array.copy() for name, array in safetensors.numpy.load(data).items()}
            facts = json.loads(arrays.pop(_FACTS).tobytes())
        except (safetensors.SafetensorError, KeyError) as error:
            raise ValueError(f"The tracking state is damaged ({error}). Load it from a checkpoint instead.") from error
        check_format(facts["format"], FORMAT, "The tracking state")
        return cls(arrays, facts)

    def to_text(self) -> str:
        return base64.b64encode(self.to_bytes()).decode()

    @classmethod
    def from_text(cls, text: str) -> "State":
        return cls.from_bytes(base64.b64decode(text))
