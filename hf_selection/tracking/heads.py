"""Telling the kind of task from a model's outputs and labels, and reading each batch accordingly."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from hf_selection.models.batching import IGNORED
from hf_selection.tracking.errors import TrackingError
from hf_selection.tracking.readings import Classes, Targets, from_answers, margin_and_loss

# From a model's outputs and the batch's labels, of whatever types these are, to one value a row.
type Correct = Callable[[Any, Any], object]

_ASK_FOR_A_FUNCTION = "Pass `correct=`, a function from (outputs, labels) to whether each row is right."
_FUSED_KERNELS = (
    "If a fused loss drops them, turn that off: for Liger with "
    "`liger_kernel_config={'fused_linear_cross_entropy': False}`, for Unsloth with UNSLOTH_RETURN_LOGITS=1."
)
_LANGUAGE_FRACTION = 0.5  # of a text's tokens that must be right. Whole texts almost never are.
_FEWEST_WORDS = 1000  # in a vocabulary whose size is not stated


@dataclass
class Forward:
    """One forward pass.

    Attributes:
        inputs: The batch, as far as it is known.
        lengths: For each line of the batch, the tokens of each of its rows, where rows lie end to end.
    """

    outputs: object
    labels: object
    model: torch.nn.Module | None = None
    inputs: Mapping[str, Tensor] = field(default_factory=dict)
    lengths: list[list[int]] | None = None

    def output(self, name: str) -> Tensor | None:
        value = self.outputs.get(name) if isinstance(self.outputs, Mapping) else getattr(self.outputs, name, None)
        return value if isinstance(value, Tensor) else None

    def logits(self) -> list[Tensor]:
        if isinstance(self.outputs, Tensor):
            values: list[object] = [self.outputs]
        elif isinstance(self.outputs, tuple | list):
            values = list(self.outputs)
        else:
            values = [self.output(name) for name in ("logits", "start_logits", "end_logits")]
        return [value for value in values if isinstance(value, Tensor) and value.ndim >= 2]

    def loss(self) -> Tensor | None:
        """The model's own loss. Under nn.DataParallel it has one for each replica, and so none of the whole batch."""
        loss = self.outputs[0] if isinstance(self.outputs, tuple | list) else self.output("loss")
        return loss if isinstance(loss, Tensor) and loss.ndim == 0 else None

    def setting(self, name: str) -> object:
        return getattr(getattr(self.model, "config", None), name, None)


@dataclass
class Head:
    """The user's options, and what the first batch showed. Only that batch makes us wait for the device."""

    correct: Correct | None = None
    token_share: float | None = None
    shift: bool | None = None
    answer_header: list[int] = field(default_factory=list)  # the tokens before an assistant's message
    _has_checked_label_sets: bool = False

    def adopt(self, other: Head) -> None:
        """Take over the options that are set in `other`."""
        self.correct = other.correct or self.correct
        self.token_share = self.token_share if other.token_share is None else other.token_share
        self.shift = self.shift if other.shift is None else other.shift

    def read(self, forward: Forward) -> Tensor | Classes:
        """The batch's readings, or what it takes to make them later.

        Raises:
            TrackingError: The outputs and labels fit no known task.
        """
        if self.correct is not None:
            return from_answers(self.correct(forward.outputs, forward.labels))
        fused = _fused_head_targets(forward)
        if fused is not None:
            return self._by_row(self._with_answers(fused, forward), _LANGUAGE_FRACTION, forward.lengths, shifted=True)
        logits = forward.logits()
        if "start_positions" in forward.inputs and len(logits) >= 2:
            return self._spans(logits[0], logits[1], forward.inputs)
        if not logits:
            raise TrackingError(f"The model's output has no logits. {_FUSED_KERNELS} Otherwise: {_ASK_FOR_A_FUNCTION}")
        if not isinstance(forward.labels, Tensor):
            raise TrackingError(f"The batch has no labels, so no row is right or wrong. {_ASK_FOR_A_FUNCTION}")
        return self._read_logits(forward, logits[0], forward.labels.to(logits[0].device))

    def _read_logits(self, forward: Forward, logits: Tensor, labels: Tensor) -> Tensor | Classes:
        problem = forward.setting("problem_type")
        is_multi_label = problem == "multi_label_classification"
        if problem == "regression" or (logits.shape[-1] == 1 and not is_multi_label):
            raise TrackingError(f"A single score, as in regression, is neither right nor wrong. {_ASK_FOR_A_FUNCTION}")
        if logits.ndim == 2 and labels.shape == logits.shape:
            return self._label_sets(logits, labels, declared=is_multi_label)
        if logits.ndim == 2 and labels.numel() == len(logits) and not labels.is_floating_point():
            return Classes(logits.detach().clone(), labels.reshape(-1))
        if logits.ndim == 3 and labels.ndim == 2 and len(labels) == len(logits) and labels.shape[1] <= logits.shape[1]:
            return self._tokens(forward, logits, labels)
        shapes = f"Logits of shape {tuple(logits.shape)} and {labels.dtype} labels of shape {tuple(labels.shape)}"
        raise TrackingError(f"{shapes} fit no known task. {_ASK_FOR_A_FUNCTION}")

    def _spans(self, start_logits: Tensor, end_logits: Tensor, inputs: Mapping[str, Tensor]) -> Tensor:
        spans = torch.stack([inputs["start_positions"].reshape(-1), inputs["end_positions"].reshape(-1)], 1)
        spans = spans.clamp(min=0).masked_fill(spans >= start_logits.shape[1], IGNORED)  # as the models do
        return self._by_row(Targets.of(torch.stack([start_logits, end_logits], 1), spans), 1.0)

    def _label_sets(self, logits: Tensor, labels: Tensor, *, declared: bool) -> Tensor:
        if not (declared or self._has_checked_label_sets or ((labels == 0) | (labels == 1)).all()):
            raise TrackingError(f"The labels are neither classes nor sets of classes. {_ASK_FOR_A_FUNCTION}")
        self._has_checked_label_sets = True
        logits = logits.float()
        margin = torch.where(labels > 0.5, logits, -logits)
        loss = functional.binary_cross_entropy_with_logits(logits, labels.float(), reduction="none")
        return self._by_row(Targets(margin > 0, margin, loss, labels >= 0), 1.0)

    def _tokens(self, forward: Forward, logits: Tensor, labels: Tensor) -> Tensor:
        shifted_already = forward.inputs.get("shift_labels")
        labels = labels if shifted_already is None else shifted_already
        prefix = logits.shape[1] - labels.shape[1]  # the virtual tokens of prompt tuning
        labels = functional.pad(labels, (prefix, 0), value=IGNORED)
        if shifted_already is None:
            following = functional.pad(labels[:, 1:], (0, 1), value=IGNORED)
            if self.shift is None and (labels >= 0).any():
                self.shift = _predicts_next_label(forward, logits, labels, following)
            labels = following if self.shift else labels
        shifted = shifted_already is not None or bool(self.shift)
        targets = Targets.of(logits, labels)
        if shifted or _is_language_model(forward, logits):
            return self._by_row(
                self._with_answers(targets, forward), _LANGUAGE_FRACTION, forward.lengths, shifted=shifted
            )
        return self._by_row(targets, 1.0, forward.lengths)

    def _with_answers(self, targets: Targets, forward: Forward) -> Targets:
        """An answer starts at the position whose input ends the template's `answer_header`."""
        starts = torch.zeros_like(targets.counted)
        ids = forward.inputs.get("input_ids")
        header = self.answer_header
        width = starts.shape[1]
        if header and ids is not None and len(header) <= width and ids.shape[1] - width in (0, 1):
            windows = ids[:, :width].to(starts.device).unfold(1, len(header), 1)
            header_ids = torch.tensor(header).to(starts.device, non_blocking=True)
            starts[:, len(header) - 1 :] = (windows == header_ids).all(-1)
        return targets._replace(answer_starts=starts)

    def _by_row(
        self, targets: Targets, usual_fraction: float, lengths: list[list[int]] | None = None, *, shifted: bool = False
    ) -> Tensor:
        if lengths is not None and shifted:  # a position then belongs to the row of the next one
            lengths = [[line[0] - 1, *line[1:]] for line in lengths]
        return targets.by_row(usual_fraction if self.token_share is None else self.token_share, lengths)


def _fused_head_targets(forward: Forward) -> Targets | None:
    """TRL's fused head gives no logits, and so no margin."""
    log_probabilities = forward.output("log_probs")
    right = forward.output("is_top1")
    counted = forward.output("label_mask")
    if log_probabilities is None or right is None or counted is None:
        return None
    loss = -log_probabilities.float()
    return Targets(right.bool(), torch.full_like(loss, torch.nan), loss, counted)


def _is_language_model(forward: Forward, logits: Tensor) -> bool:
    if forward.setting("is_encoder_decoder") or "LMOutput" in type(forward.outputs).__name__:
        return True
    vocabulary_size = forward.setting("vocab_size")
    return logits.shape[-1] >= (vocabulary_size if isinstance(vocabulary_size, int) else _FEWEST_WORDS)


def _predicts_next_label(forward: Forward, logits: Tensor, labels: Tensor, following: Tensor) -> bool:
    """Causal models mostly do, but not all, and no setting says which. Their own loss does."""
    expected = _is_causal(forward, logits, labels)
    loss = forward.loss()
    if loss is None:
        return expected
    errors = {}
    for shifted, targets in ((False, labels), (True, following)):
        total = margin_and_loss(logits.flatten(0, 1), targets.flatten())[1].sum()
        divisors = (targets >= 0).sum(), forward.inputs.get("num_items_in_batch")
        errors[shifted] = min(float((total / count / loss - 1).abs()) for count in divisors if count is not None)
    tolerance = 1e-4 if loss.dtype == torch.float32 else 1e-2
    is_surprise = errors[not expected] < min(tolerance, errors[expected] / 10)
    return expected != is_surprise


def _is_causal(forward: Forward, logits: Tensor, labels: Tensor) -> bool:
    can_generate = getattr(forward.model, "can_generate", None)
    if can_generate is not None:
        return can_generate() and not forward.setting("is_encoder_decoder")
    ids = forward.inputs.get("input_ids")
    if ids is not None:
        return ids.shape == labels.shape and bool(((ids == labels) | (labels < 0)).all())
    kind = type(forward.outputs).__name__
    if forward.model is None and "Output" not in kind and _is_language_model(forward, logits):
        raise TrackingError(
            "Bare logits do not tell whether each position predicts the next label. Pass `shift=True` for a causal "
            "model and `shift=False` for another, or give `update` the model's whole output."
        )
    return "Causal" in kind
