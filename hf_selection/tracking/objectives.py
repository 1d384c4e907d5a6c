"""Trainers whose loss compares outputs, so that no single pass says whether a row is right.

They are known by the names of their classes, as TRL and sentence-transformers need not be installed.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from hf_selection.tracking.errors import TrackingError
from hf_selection.tracking.forwards import Pass, batch_behind
from hf_selection.tracking.heads import Forward
from hf_selection.tracking.loaders import TaggedBatch
from hf_selection.tracking.readings import margin_and_loss, readings

Result = tuple[TaggedBatch, Tensor]  # a batch, and its readings
_IN_BATCH_LOSSES = ("MultipleNegativesRankingLoss", "MultipleNegativesSymmetricRankingLoss")


class Objective:
    """Is shown each pass of the model, and of the `others`, until it can read the micro-batch."""

    others: tuple[torch.nn.Module, ...] = ()

    def watch(self, seen: Pass) -> Result | None:
        """The result, once it is complete."""
        raise NotImplementedError


def objective_of(trainer: Any) -> Objective | None:
    """None for a trainer whose model's own outputs tell.

    Raises:
        TrackingError: Its loss is of a kind that cannot be read.
    """
    classes = {kind.__name__ for kind in type(trainer).__mro__}
    if "RewardTrainer" in classes:
        return _Rewards()
    if classes & {"DPOTrainer", "KTOTrainer"}:
        return _ImplicitRewards(trainer.beta, trainer.ref_model, is_paired="DPOTrainer" in classes)
    if "SentenceTransformerTrainer" in classes:
        return _InBatchNegatives(trainer.loss)
    return None


class _Rewards(Objective):
    """The batch holds the chosen answers, and then the rejected ones."""

    def watch(self, seen: Pass) -> Result | None:
        tagged = batch_behind(seen.args, seen.kwargs) if seen.learns else None
        rewards = Forward(seen.outputs, None).output("logits")
        if tagged is None or rewards is None:
            return None
        return tagged, _of_margins(_chosen_over_rejected(rewards.float().reshape(-1), tagged))


class _ImplicitRewards(Objective):
    """An answer's reward is how much likelier the model finds it than its reference does, times beta."""

    def __init__(self, beta: float, reference: torch.nn.Module | None, *, is_paired: bool) -> None:
        self.others = () if reference is None else (reference,)
        self._beta = beta
        self._is_paired = is_paired
        self._pending: Result | None = None

    def watch(self, seen: Pass) -> Result | None:
        tagged = batch_behind(seen.args, seen.kwargs)
        if tagged is None:
            return None
        if seen.learns:
            self._pending = tagged, _answer_log_probabilities(seen.outputs, tagged.batch)
            names = ["ref_chosen_logps", "ref_rejected_logps"] if self._is_paired else ["ref_logps"]
            if names[0] not in tagged.batch:
                return None
            reference = torch.cat([tagged.batch[name] for name in names])
        elif self._pending is not None and self._pending[0].batch is tagged.batch:
            reference = _answer_log_probabilities(seen.outputs, tagged.batch)
        else:
            return None
        rewards = self._beta * (self._pending[1] - reference)
        self._pending = None
        if self._is_paired:
            return tagged, _of_margins(_chosen_over_rejected(rewards, tagged))
        is_desirable = torch.as_tensor(tagged.batch["label"], device=rewards.device).bool()
        return tagged, _of_margins(torch.where(is_desirable, rewards, -rewards))


class _InBatchNegatives(Objective):
    """A row is right when its own partner is nearer to it than any other text of this process's batch."""

    def __init__(self, loss: Any) -> None:
        self.others = (loss,)
        self._loss = loss
        self._vectors: list[Tensor] = []
        if type(loss).__name__ not in _IN_BATCH_LOSSES:
            raise TrackingError(f"Of sentence-transformers' losses, only {_IN_BATCH_LOSSES[0]} can be tracked.")
        self._similarity = loss.similarity_fct
        self._scale = loss.scale

    def watch(self, seen: Pass) -> Result | None:
        if seen.module is not self._loss:
            vectors = Forward(seen.outputs, None).output("sentence_embedding")
            if seen.learns and vectors is not None:
                self._vectors.append(vectors.detach())
            return None
        vectors = torch.cat(self._vectors).float()
        self._vectors = []
        columns = seen.args[0]
        tagged = batch_behind(list(columns[0].values()), {})
        if tagged is None or len(vectors) != len(columns) * len(tagged.rows):
            return None
        count = len(tagged.rows)
        scores = self._similarity(vectors[:count], vectors[count:]) * self._scale
        margin, loss = margin_and_loss(scores, torch.arange(count, device=scores.device))
        right = (margin > 0).float().masked_fill(margin.isinf(), torch.nan)  # a row alone had nothing to be told from
        return tagged, readings(right, probability=(-loss).exp(), margin=margin, loss=loss)


def _answer_log_probabilities(outputs: object, batch: Mapping[str, Tensor]) -> Tensor:
    forward = Forward(outputs, None)
    is_answer = batch["completion_mask"][:, 1:].bool()
    width = is_answer.shape[1]
    by_token = forward.output("log_probs")
    if by_token is None:
        logits = forward.output("logits")
        if logits is None:
            raise TrackingError("The model's output has neither logits nor log-probabilities. Turn off the fused loss.")
        labels = batch["input_ids"][:, 1:].masked_fill(~is_answer, -1)
        by_token = -torch.stack([margin_and_loss(*line)[1] for line in zip(logits[:, -width - 1 : -1], labels)])
    return (by_token[:, -width:].float() * is_answer).sum(1)


def _chosen_over_rejected(rewards: Tensor, tagged: TaggedBatch) -> Tensor:
    if len(rewards) != 2 * len(tagged.rows):
        raise TrackingError(
            f"A batch of {len(tagged.rows)} pairs gave {len(rewards)} rewards. Keep the usual collator."
        )
    chosen, rejected = rewards.chunk(2)
    return chosen - rejected


def _of_margins(margin: Tensor) -> Tensor:
    loss = -torch.nn.functional.logsigmoid(margin)
    return readings(margin > 0, probability=margin.sigmoid(), margin=margin, loss=loss)
