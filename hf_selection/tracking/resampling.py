"""`ResamplingCallback`: after one full pass, spend the remaining steps on the rows that are not yet learned."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from transformers import TrainerControl, TrainerState, TrainingArguments

from hf_selection.selection.quotas import class_medians
from hf_selection.tracking import loaders
from hf_selection.tracking.callback import TrackingCallback
from hf_selection.tracking.errors import TrackingError

_ROUNDS_AN_EPOCH = 4
_STEPS_SORTED_TOGETHER = 50  # under `group_by_length`, as the Trainer's own sampler has it
_DOUBTFUL = 0.05  # of the class's median probability: below it, a row more likely has a wrong label than is hard
_FLOOR = 0.02  # so that a learned row is still seen now and then


def draw_weights(probability: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """How much each row deserves to be seen again, from the last probability of its right answer."""
    probability = np.nan_to_num(probability, nan=0.5)
    doubtful_below = np.maximum(_DOUBTFUL * class_medians(probability, labels), 1e-9)
    damping = np.minimum(1, probability / doubtful_below)
    return (1 - probability + _FLOOR) * damping + 1e-9


@dataclass(frozen=True)
class _Schedule:
    """How the steps after the first epoch fall into rounds, and a round's rows into batches.

    Attributes:
        lead: The loader asks for rows before they are trained on. A round is planned so many steps early that its plan
            always exists by then, and is the same on every process and after a resume.
        step_rows: The rows of one step, on all processes together.
        step_batches: The batches that one sampler gives for a step.
        sampler, samplers: Which sampler this process has, of how many.
    """

    epoch_steps: int
    round_steps: int
    lead: int
    step_rows: int
    step_batches: int
    sampler: int
    samplers: int

    @classmethod
    def of(cls, args: TrainingArguments, batch_size: int, loader: loaders.Loader) -> _Schedule:
        accumulation = args.gradient_accumulation_steps
        epoch_steps = math.ceil(len(loader) / accumulation)
        batches_ahead = 2 + loader.num_workers * (loader.prefetch_factor or 0)
        lead = 1 + math.ceil(batches_ahead / accumulation)
        batches_at_once = 1 if getattr(args.accelerator_config, "split_batches", False) else args.world_size
        one_draws_for_all = loaders.is_dispatching(loader)
        return cls(
            epoch_steps=epoch_steps,
            round_steps=max(lead, epoch_steps // _ROUNDS_AN_EPOCH),
            lead=lead,
            step_rows=batch_size * accumulation * batches_at_once,
            step_batches=accumulation * (batches_at_once if one_draws_for_all else 1),
            sampler=0 if one_draws_for_all else args.process_index,
            samplers=1 if one_draws_for_all else args.world_size,
        )

    def round_planned_after(self, step: int) -> int | None:
        number, steps_into = divmod(step - self.epoch_steps, self.round_steps)
        return number if number >= 0 and steps_into == 0 else None

    def rows_in(self, number: int) -> int:
        """The first round is longer by the lead, by which all later ones lag behind their planning."""
        return (self.round_steps + (self.lead if number == 0 else 0)) * self.step_rows

    def place_of(self, step: int, batch: int) -> tuple[int, int] | None:
        """The round of a step's batch, and where in its plan the batch starts. None in the first epoch."""
        steps_since = step - self.epoch_steps
        if steps_since < 0:
            return None
        number = max(0, (steps_since - self.lead) // self.round_steps)
        round_start = number * self.round_steps + self.lead if number else 0
        slot = ((steps_since - round_start) * self.step_batches + batch) * self.samplers + self.sampler
        return number, slot * self.step_rows // (self.step_batches * self.samplers)


class ResamplingCallback(TrackingCallback):
    """Trains on every row once, then in short rounds on rows drawn by how far they are from learned.

    Rows that the model rejects far more firmly than the rest of their class likely have wrong labels, and are drawn
    less. The number and size of the batches stay as they are, so set fewer epochs or `max_steps` to save time.
    The draws follow the Trainer's seed.

    Args:
        correct, token_share, shift: As for `Tracker`.

    Raises:
        TrackingError: From `train()`, on a stream, and wherever `ForgettingCallback` would.
    """

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        super().on_train_begin(args, state, control, **kwargs)
        if self.tracker.state.signature is None:
            raise TrackingError("A stream's rows cannot be drawn again. Use a `Dataset` with ResamplingCallback.")
        if self._run is not None and self._run.packs is not None:
            raise TrackingError("Packing fixes which rows go together, so none can be drawn. Set `packing=False`.")
        loader = kwargs["train_dataloader"]
        self._seed = args.seed if args.data_seed is None else args.data_seed
        self._schedule = _Schedule.of(args, state.train_batch_size or args.train_batch_size, loader)
        self._lengths = loaders.grouping_lengths(loader)
        self._epoch_start = 0
        loaders.redraw_batches(loader, self._redraw)

    def on_epoch_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        skipped = 0 if args.ignore_data_skip else state.global_step % self._schedule.epoch_steps
        self._epoch_start = state.global_step - skipped

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        super().on_step_end(args, state, control)
        number = self._schedule.round_planned_after(state.global_step)
        if number is not None:
            self.tracker.synchronize()
            plans = self.tracker.state.plans
            plans.pop(number - 2, None)
            plans[number] = self._plan(number)

    def _plan(self, number: int) -> np.ndarray:
        """The rows of a round, drawn without replacement: the shortest of exponential waits are such a draw."""
        rng = np.random.default_rng([self._seed, number])
        totals = self.tracker.state.totals
        weights = draw_weights(totals.last_probabilities(), totals.last_labels)
        waits = rng.exponential(size=len(weights)) / weights
        size = self._schedule.rows_in(number)
        drawn = np.argpartition(waits, min(size, len(waits)) - 1)[:size]
        plan = np.resize(rng.permutation(drawn), size)
        if self._lengths is None:
            return plan
        step_rows = self._schedule.step_rows
        spans = np.arange(size) // (_STEPS_SORTED_TOGETHER * step_rows)
        steps = plan[np.lexsort([self._lengths[plan], spans])].reshape(-1, step_rows)
        return rng.permutation(steps).ravel()

    def _redraw(self, position: int, rows: list[int]) -> list[int]:
        """The rows that stand in for the sampler's batch at this position of the epoch."""
        step, batch = divmod(position, self._schedule.step_batches)
        place = self._schedule.place_of(self._epoch_start + step, batch)
        plans = self.tracker.state.plans
        if place is None or place[0] not in plans:  # the first pass, or a batch that a resumed run skips
            return rows
        number, start = place
        return plans[number].take(range(start, start + len(rows)), mode="wrap").tolist()
