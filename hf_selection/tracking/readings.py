"""How a model did on each row of a batch, from its logits. Nothing here waits for the device."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

FIELDS = ("right", "probability", "margin", "loss", "label", "rival", "opening_loss")
OPENING = 8  # tokens
_EPSILON = 1e-4


def readings(right: Tensor, **known: Tensor) -> Tensor:
    """A line for each row with the `FIELDS`. NaN stands for unknown; a row whose `right` is unknown had no target.

    `label` and `rival`, the likeliest other class, are known for single-label classification only.
    """
    unknown = torch.full(right.shape, torch.nan, device=right.device)
    values = {"right": right, **known}
    return torch.stack([values[name].float() if name in values else unknown for name in FIELDS], 1)


class Classes(NamedTuple):
    """A classifier's logits, kept to be read in bulk: a dozen small operations would show in a fast step."""

    logits: Tensor
    labels: Tensor

    def read(self) -> Tensor:
        margin, loss = margin_and_loss(self.logits, self.labels)
        gold = self.labels.long().clamp(min=0).unsqueeze(1)
        rival = self.logits.scatter(1, gold, -torch.inf).argmax(1)
        right = (margin > 0).float().masked_fill(self.labels < 0, torch.nan)
        return readings(right, probability=(-loss).exp(), margin=margin, loss=loss, label=self.labels, rival=rival)


class Targets(NamedTuple):
    """How the model did on each target of each row, such as each token."""

    right: Tensor
    margin: Tensor
    loss: Tensor
    counted: Tensor  # false at padding, and wherever else there is no target
    answer_starts: Tensor | None = None  # for a language model: true where an assistant's message begins

    @classmethod
    def of(cls, logits: Tensor, labels: Tensor) -> Targets:
        margin, loss = margin_and_loss(logits.flatten(0, 1), labels.flatten())
        margin = margin.view(labels.shape)
        return cls(margin > 0, margin, loss.view(labels.shape), labels >= 0)

    def by_row(self, min_fraction: float, lengths: Sequence[list[int]] | None = None) -> Tensor:
        """Means over each row's targets. Where all must be right, the margin is that of the worst.

        Args:
            min_fraction: Of its targets that must be right for a row to be.
            lengths: For each line, the positions of each of its rows, where rows lie end to end.
        """
        fields = [self.right.float(), (-self.loss).exp(), self.margin, self.loss, self.counted.float()]
        targets = torch.stack(fields, -1).masked_fill(~self.counted.unsqueeze(-1), 0)
        if self.answer_starts is not None:
            targets = torch.cat([targets, self.answer_starts.unsqueeze(-1)], -1)
        if lengths is not None:
            rows = [row for line, sizes in zip(targets, lengths) for row in line[: sum(sizes)].split(sizes)]
            targets = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
        of_text = {}
        if self.answer_starts is not None:
            of_text["opening_loss"] = _opening_loss(*targets[..., 3:].unbind(-1))
            targets = targets[..., :-1]
        right_count, probability_sum, margin_sum, loss_sum, target_count = targets.sum(1).unbind(1)
        margin = margin_sum / target_count
        if min_fraction == 1:
            _, _, margins, _, counted = targets.unbind(-1)
            margin = margins.masked_fill(counted == 0, torch.inf).amin(1)
        right = right_count >= min_fraction * target_count - _EPSILON
        right = right.float().masked_fill(target_count == 0, torch.nan)
        return readings(
            right, probability=probability_sum / target_count, margin=margin, loss=loss_sum / target_count, **of_text
        )


def _opening_loss(loss: Tensor, counted: Tensor, answer_starts: Tensor) -> Tensor:
    """The mean over the first targets of each row's last answer, or of the row where no answer is marked."""
    answers_so_far = answer_starts.cumsum(1)
    in_last_answer = counted * (answers_so_far == answers_so_far[:, -1:])
    in_opening = in_last_answer * (in_last_answer.cumsum(1) <= OPENING)
    return (loss * in_opening).sum(1) / in_opening.sum(1)


def margin_and_loss(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Each line's gold logit minus its best other, and its cross-entropy, in blocks so that no large copy is made."""
    on_cpu = logits.device.type == "cpu"
    block_logits = 1 << 20 if on_cpu else 1 << 25  # a CPU's blocks stay in its cache
    block_lines = max(1, block_logits // logits.shape[1])
    margin, loss = torch.zeros(2, len(labels), 1, device=logits.device)
    golds = labels.long().clamp(min=0).unsqueeze(1)
    for start in range(0, len(labels), block_lines):
        lines = slice(start, start + block_lines)
        if on_cpu and not (labels[lines] >= 0).any():  # on a GPU, asking would cost more than computing
            continue
        log_probabilities = logits[lines].log_softmax(1, dtype=torch.float32)
        gold = log_probabilities.gather(1, golds[lines])
        best_other = log_probabilities.scatter_(1, golds[lines], -torch.inf).amax(1, keepdim=True)
        margin[lines] = gold - best_other
        loss[lines] = -gold
    return margin[:, 0], loss[:, 0].masked_fill(labels < 0, 0)


def from_answers(answers: object) -> Tensor:
    """From what the user's `correct` returned: booleans, or probabilities of the right answer."""
    values = torch.as_tensor(answers).detach().reshape(-1)
    if not values.is_floating_point():
        return readings(values > 0)
    probability = values.float()
    clamped = probability.clamp(1e-7, 1 - 1e-7)
    right = (probability > 0.5).float().masked_fill(probability.isnan(), torch.nan)
    return readings(right, probability=probability, margin=clamped.logit(), loss=-clamped.log())
