"""Tracking state as it is stored: named arrays and a little JSON, in one safetensors file. Nothing is pickled."""

import base64
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from hf_selection.data.steps import RunSettings
from hf_selection.data.stored import Json, check_format, from_json, to_json
from hf_selection.runtime.files import replacing
from hf_selection.tracking.format_1 import SampledSignature
from hf_selection.tracking.signature import Signature
from hf_selection.tracking.tokens import TokenEvidence, TokenFacts, Vocabulary
from hf_selection.tracking.totals import Totals

FORMAT = 2
_METADATA = "facts"  # the name that format 1 gave it, and where any release looks for the version
_FORGETTING_1, _RESAMPLING_1 = "hf_selection.forgetting", "hf_selection.resampling"


@dataclass
class Counts:
    observations: int = 0
    right: int = 0
    forgetting_events: int = 0


@dataclass
class Progress:
    """How far a run has come.

    Attributes:
        started: When it began or was last resumed, as Unix time. Files' times change when they are copied.
        step: The last step whose observations are in the totals.
        epoch: The counts since the last epoch ended.
        diverged: The observations that were left out, as the model gave NaN.
    """

    started: float = 0.0
    step: int = 0
    epoch: Counts = field(default_factory=Counts)
    diverged: int = 0
    run: RunSettings = field(default_factory=RunSettings)


@dataclass(frozen=True)
class _StoredSignature:
    rows: int
    columns: list[str]
    model_columns: list[str]
    step_ids: list[str]
    tokens: TokenFacts | None
    sampled: SampledSignature | None


@dataclass
class State:
    """All that a tracker knows.

    Attributes:
        signature: None for a stream.
        plans: The rows that `ResamplingCallback` drew for its last two rounds, by number.
    """

    totals: Totals
    signature: Signature | None
    progress: Progress = field(default_factory=Progress)
    plans: dict[int, np.ndarray] = field(default_factory=dict)

    def save(self, file: Path) -> None:
        with replacing(file) as draft:
            try:
                safetensors.numpy.save_file(self.to_arrays(), draft)
            except safetensors.SafetensorError as error:
                raise OSError(f"Could not write the tracking state to {file}: {error}") from error

    @classmethod
    def load(cls, file: Path) -> State:
        """The state in a file of any format so far.

        Raises:
            ValueError: The file is damaged, or is of a newer release.
        """
        try:
            return cls.from_arrays(safetensors.numpy.load_file(file))
        except (safetensors.SafetensorError, KeyError) as error:
            raise ValueError(f"The tracking state in {file} is damaged ({error}). Load another checkpoint.") from error

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = self.totals.to_arrays() | {f"plan {number}": plan for number, plan in self.plans.items()}
        stored = None
        if self.signature is not None:
            stored, signature_arrays = _taken_apart(self.signature)
            arrays |= signature_arrays
        metadata = {"format": FORMAT, "progress": self.progress, "plans": list(self.plans), "signature": stored}
        return arrays | {_METADATA: _as_array(to_json(metadata).encode())}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> State:
        metadata = json.loads(arrays[_METADATA].tobytes())
        check_format(metadata["format"], FORMAT, "The tracking state")
        plans = {number: arrays[f"plan {number}"] for number in metadata.get("plans", [])}
        if metadata["format"] == 1:
            return cls(_totals_1(arrays), _signature_1(metadata), _progress_1(metadata), plans)
        signature = None
        if metadata["signature"] is not None:
            signature = _put_together(from_json(metadata["signature"], _StoredSignature), arrays)
        return cls(Totals.from_arrays(arrays), signature, from_json(metadata["progress"], Progress), plans)

    @classmethod
    def from_format_1(cls, callbacks: Mapping[str, object]) -> State | None:
        """From the `stateful_callbacks` of a checkpoint, where each callback had a state of its own, as base64."""
        texts = [str(callbacks[key]) for key in (_FORGETTING_1, _RESAMPLING_1) if key in callbacks]
        states = [cls.from_arrays(safetensors.numpy.load(base64.b64decode(text))) for text in texts]
        if len(states) == 2:
            forgetting, resampling = states
            forgetting.plans = resampling.plans
            for name in ("last_probability", "last_label"):
                forgetting.totals.arrays[name] = resampling.totals.arrays[name]
        return states[0] if states else None


def _taken_apart(signature: Signature) -> tuple[_StoredSignature, dict[str, np.ndarray]]:
    arrays = {f"column {number}": keys for number, keys in enumerate(signature.keys.values())}
    tokens = signature.tokens
    if tokens is not None:
        arrays["token keys"] = tokens.keys
        arrays["witnesses"] = tokens.witnesses
        arrays["tokenizer"] = _as_array(tokens.vocabulary.packed)
    stored = _StoredSignature(
        rows=signature.rows,
        columns=list(signature.keys),
        model_columns=signature.model_columns,
        step_ids=signature.step_ids,
        tokens=None if tokens is None else tokens.facts,
        sampled=signature.sampled,
    )
    return stored, arrays


def _put_together(stored: _StoredSignature, arrays: dict[str, np.ndarray]) -> Signature:
    keys = {name: arrays[f"column {number}"] for number, name in enumerate(stored.columns)}
    tokens = None
    if stored.tokens is not None:
        vocabulary = Vocabulary(arrays["tokenizer"].tobytes())
        tokens = TokenEvidence(vocabulary, stored.tokens, arrays["token keys"], arrays["witnesses"])
    return Signature(stored.rows, keys, stored.model_columns, stored.step_ids, tokens, stored.sampled)


def _as_array(content: bytes) -> np.ndarray:
    return np.frombuffer(bytearray(content), np.uint8)


def _totals_1(arrays: dict[str, np.ndarray]) -> Totals:
    arrays = {name: array.copy() for name, array in arrays.items()}
    if "times_seen" in arrays:
        mean = arrays["probability"] / np.maximum(arrays["times_seen"], 1)
        return Totals.from_arrays(arrays | {"last_probability": mean.astype(np.float32)})
    # That of ResamplingCallback has only each row's last probability and label.
    totals = Totals(len(arrays["labels"]))
    totals.arrays["last_probability"] = arrays["probability"]
    totals.arrays["last_label"] = arrays["labels"] + 1
    return totals


def _signature_1(metadata: Json) -> Signature | None:
    if metadata["signature"] is None:
        return None
    sampled = from_json(metadata["signature"], SampledSignature)
    return Signature(sampled.rows, sampled=sampled)


def _progress_1(metadata: Json) -> Progress:
    run = from_json(metadata.get("run", {}), RunSettings)
    return Progress(step=metadata["step"], epoch=Counts(*metadata.get("epoch", [])), run=run)
