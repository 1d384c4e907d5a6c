"""Reading from a model's outputs how it did on each row.

A reading has one line a row and the fields of `FIELDS`; NaN stands for unknown, and a row whose `right` is unknown was
not looked at. Nothing here waits for the device, except once to learn how the labels line up.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from hf_selection.training.errors import TrackingError

FIELDS = ("right", "probability", "margin", "loss", "label")
IGNORED = -100
_ASK_FOR_A_FUNCTION = "Pass `correct=`, a function from (outputs, labels) to whether each row is right."

Correct = Callable[[Any, Any], Any]


class Classes(NamedTuple):
    """A classifier's logits, kept to be read in bulk: a dozen small operations would show in a fast step."""

    logits: Tensor
    labels: Tensor

    def read(self) -> Tensor:
        margin, loss = _margin_and_loss(self.logits, self.labels)
        reading = torch.stack([(margin > 0).float(), (-loss).exp(), margin, loss, self.labels.float()], 1)
        return reading.masked_fill((self.labels < 0).unsqueeze(1) | loss.isnan().unsqueeze(1), torch.nan)


class Head:
    """Tells the kind of task from the shapes of outputs and labels, and reads each batch accordingly."""

    def __init__(self, correct: Correct | None, token_share: float | None, shift: bool | None) -> None:
        self.correct, self.token_share, self.shift = correct, token_share, shift
        self._checked_targets = False

    def read(self, model: Any, inputs: Mapping[str, Any], outputs: Any, labels: Any, lengths: Any) -> Tensor | Classes:
        if self.correct is not None:
            return _from_function(self.correct(outputs, labels))
        named = outputs if isinstance(outputs, Mapping) else getattr(outputs, "__dict__", {})
        if all(named.get(name) is not None for name in ("log_probs", "is_top1", "label_mask")):
            right, loss, counted = named["is_top1"].bool(), -named["log_probs"].float(), named["label_mask"]
            return self._by_row(right, torch.full_like(loss, torch.nan), loss, counted, 0.5, lengths, shifted=True)
        logits = _logits(outputs, named)
        if "start_positions" in inputs and len(logits) >= 2:
            spans = torch.stack([inputs["start_positions"].reshape(-1), inputs["end_positions"].reshape(-1)], 1)
            spans = spans.clamp(min=0).masked_fill(spans >= logits[0].shape[1], IGNORED)  # as the models do
            return self._tokens(torch.stack(logits[:2], 1), spans, 1.0, None, shifted=False)
        if not logits or not isinstance(labels, Tensor):
            missing = "The batch has no labels" if logits else "The model's output has no logits"
            raise TrackingError(f"{missing}, so there is no telling which rows are right. {_ASK_FOR_A_FUNCTION}")
        scores, labels = logits[0], labels.to(logits[0].device)
        config = getattr(model, "config", None)
        problem = getattr(config, "problem_type", None)
        if problem == "regression" or (scores.shape[-1] == 1 and problem != "multi_label_classification"):
            raise TrackingError(f"A single score, as in regression, is neither right nor wrong. {_ASK_FOR_A_FUNCTION}")
        if scores.ndim == 2 and labels.shape == scores.shape:
            return self._multi_label(scores, labels, declared=problem == "multi_label_classification")
        if scores.ndim == 2 and labels.numel() == len(scores) and not labels.is_floating_point():
            return Classes(scores.detach().clone(), labels.reshape(-1))
        if scores.ndim == 3 and labels.ndim == 2 and len(labels) == len(scores) and labels.shape[1] <= scores.shape[1]:
            labels, shifted = self._aligned(model, inputs, scores, labels, _model_loss(outputs, named))
            is_language_model = shifted or scores.shape[-1] >= _vocabulary_size(config)
            return self._tokens(scores, labels, 0.5 if is_language_model else 1.0, lengths, shifted=shifted)
        shapes = f"Logits of shape {tuple(scores.shape)} and {labels.dtype} labels of shape {tuple(labels.shape)}"
        raise TrackingError(f"{shapes} fit no known task. {_ASK_FOR_A_FUNCTION}")

    def _multi_label(self, scores: Tensor, labels: Tensor, *, declared: bool) -> Tensor:
        if not declared and not self._checked_targets and not ((labels == 0) | (labels == 1)).all():
            raise TrackingError(f"The labels are neither classes nor sets of classes. {_ASK_FOR_A_FUNCTION}")
        self._checked_targets = True
        scores, labels = scores.float(), labels.float()
        margin = torch.where(labels > 0.5, scores, -scores)
        loss = functional.binary_cross_entropy_with_logits(scores, labels, reduction="none")
        return self._by_row(margin > 0, margin, loss, labels >= 0, 1.0, None, shifted=False)

    def _aligned(
        self, model: Any, inputs: Mapping[str, Any], scores: Tensor, labels: Tensor, loss: Tensor | None
    ) -> tuple[Tensor, bool]:
        """The target of each position of the logits, and whether that is the next position's label."""
        ready = inputs.get("shift_labels")
        labels = labels if ready is None else ready
        labels = functional.pad(labels, (scores.shape[1] - labels.shape[1], 0), value=IGNORED)  # prompt tuning's prefix
        if ready is not None:
            return labels, True
        following = functional.pad(labels[:, 1:], (0, 1), value=IGNORED)
        if self.shift is None and (labels >= 0).any():
            self.shift = _is_shifted(model, inputs, scores, {False: labels, True: following}, loss)
        return (following, True) if self.shift else (labels, False)

    def _tokens(self, scores: Tensor, labels: Tensor, share: float, lengths: Any, *, shifted: bool) -> Tensor:
        margin, loss = _margin_and_loss(scores.flatten(0, 1), labels.flatten())
        margin, loss = margin.view(labels.shape), loss.view(labels.shape)
        return self._by_row(margin > 0, margin, loss, labels >= 0, share, lengths, shifted=shifted)

    def _by_row(
        self, right: Tensor, margin: Tensor, loss: Tensor, counted: Tensor, share: float, lengths: Any, *, shifted: bool
    ) -> Tensor:
        """Means over each row's counted targets. Where all must be right, the margin is that of the worst."""
        targets = torch.stack([right.float(), (-loss).exp(), margin, loss, counted.float()], -1)
        targets = targets.masked_fill(~counted.unsqueeze(-1), 0)
        if lengths is not None:  # a padding-free batch; a shifted target belongs to the row of the next position
            sizes = [lengths[0] - shifted, *lengths[1:]]
            targets = torch.nn.utils.rnn.pad_sequence(targets[0, : sum(sizes)].split(sizes), batch_first=True)
        sums = targets.sum(1)
        reading = sums / sums[:, 4:]
        share = share if self.token_share is None else self.token_share
        if share == 1:
            reading[:, 2] = targets[..., 2].masked_fill(targets[..., 4] == 0, torch.inf).amin(1)
        reading[:, 0] = (sums[:, 0] >= share * sums[:, 4] - 1e-4).float().masked_fill(reading[:, 3].isnan(), torch.nan)
        reading[:, 4] = torch.nan
        return reading


def _margin_and_loss(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Each line's gold logit minus its best other, and its cross-entropy, in blocks so that no large copy is made."""
    on_cpu = logits.device.type == "cpu"
    size = max(1, (1 << 20 if on_cpu else 1 << 25) // logits.shape[1])  # a CPU's blocks stay in its cache
    margin, loss = torch.zeros(2, len(labels), 1, device=logits.device)
    golds = labels.long().clamp(min=0).unsqueeze(1)
    for start in range(0, len(labels), size):
        lines = slice(start, start + size)
        if on_cpu and not (labels[lines] >= 0).any():  # on a GPU, asking would cost more than computing
            continue
        block = logits[lines].log_softmax(1, dtype=torch.float32)
        own = block.gather(1, golds[lines])
        margin[lines], loss[lines] = own - block.scatter_(1, golds[lines], -torch.inf).amax(1, keepdim=True), -own
    return margin[:, 0], loss[:, 0].masked_fill(labels < 0, 0)


def _is_shifted(
    model: Any, inputs: Mapping[str, Any], scores: Tensor, choices: dict[bool, Tensor], loss: Tensor | None
) -> bool:
    """Causal models mostly predict the next label, but not all, and no setting says which. Their own loss does."""
    if hasattr(model, "can_generate"):
        expected = model.can_generate() and not model.config.is_encoder_decoder
    else:
        ids, labels = inputs.get("input_ids"), choices[False]
        expected = ids is not None and ids.shape == labels.shape and bool(((ids == labels) | (labels < 0)).all())
    if loss is None:
        return expected
    errors = {}
    for shifted, labels in choices.items():
        total = _margin_and_loss(scores.flatten(0, 1), labels.flatten())[1].sum()
        counts = (labels >= 0).sum(), inputs.get("num_items_in_batch")
        errors[shifted] = min(float((total / count / loss - 1).abs()) for count in counts if count is not None)
    tolerance = 1e-4 if loss.dtype == torch.float32 else 1e-2
    return not expected if errors[not expected] < min(tolerance, errors[expected] / 10) else expected


def _from_function(answer: Any) -> Tensor:
    answer = torch.as_tensor(answer).detach().reshape(-1)
    reading = torch.full((len(answer), len(FIELDS)), torch.nan, device=answer.device)
    reading[:, 0] = (answer > 0.5).float().masked_fill(answer.isnan(), torch.nan)
    if answer.is_floating_point():
        reading[:, 1] = answer
        probability = reading[:, 1].clamp(1e-7, 1 - 1e-7)
        reading[:, 2], reading[:, 3] = probability.logit(), -probability.log()
    return reading


def _logits(outputs: Any, named: Mapping[str, Any]) -> list[Tensor]:
    if isinstance(outputs, Tensor | tuple | list):
        values = [outputs] if isinstance(outputs, Tensor) else outputs
    else:
        values = [named.get(name) for name in ("logits", "start_logits", "end_logits")]
    return [value for value in values if isinstance(value, Tensor) and value.ndim >= 2]


def _model_loss(outputs: Any, named: Mapping[str, Any]) -> Tensor | None:
    loss = outputs[0] if isinstance(outputs, tuple | list) else named.get("loss")
    return loss if isinstance(loss, Tensor) and loss.ndim == 0 else None


def _vocabulary_size(config: Any) -> float:
    if getattr(config, "is_encoder_decoder", False):
        return 0
    return getattr(config, "vocab_size", None) or 1000
