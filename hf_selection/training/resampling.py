"""`ResamplingCallback`: after one full pass, spend the remaining steps on the rows that are not yet learned."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from accelerate.data_loader import DataLoaderDispatcher

from hf_selection.selection.quotas import class_medians
from hf_selection.training.batches import Wrapper
from hf_selection.training.errors import TrackingError
from hf_selection.training.state import State
from hf_selection.training.tracking import TrackingCallback

_ROUNDS_AN_EPOCH = 4
_STEPS_SORTED_TOGETHER = 50  # under `group_by_length`, as the Trainer's own sampler has it
_DOUBTFUL = 0.05  # of the class's median probability: below it, a row more likely has a wrong label than is hard
_FLOOR = 0.02  # so that a learned row is still looked at now and then


def draw_weights(probability: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """How much each row deserves another look, from the last probability of its right answer."""
    probability = np.nan_to_num(probability, nan=0.5)
    typical = class_medians(probability, np.unique(labels, return_inverse=True)[1])
    damping = np.minimum(1, probability / np.maximum(_DOUBTFUL * typical, 1e-9))
    return (1 - probability + _FLOOR) * damping + 1e-9


class ResamplingCallback(TrackingCallback):
    """Trains on every row once, then in short rounds on rows drawn by how far they are from learned.

    Rows that the model rejects far more firmly than the rest of their class likely have wrong labels, and are drawn
    less. The number and size of the batches stay as they are, so set fewer epochs or `max_steps` to save time.
    The draws follow the Trainer's seed.

    Args:
        correct, token_share, shift: As for `ForgettingCallback`.
    """

    key = "hf_selection.resampling"
    _plans: dict[int, np.ndarray]  # the rows of the last two rounds, by number
    _rank: int
    _ranks: int

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        super().on_train_begin(args, state, control, **kwargs)
        loader, accumulation = kwargs["train_dataloader"], args.gradient_accumulation_steps
        self._seed = args.seed if args.data_seed is None else args.data_seed
        self._epoch_start, self._epoch_steps = 0, math.ceil(len(loader) / accumulation)
        # The loader asks for rows before they are trained on. A round is planned so many steps early that its plan
        # always exists by then, and is the same on every process and after a resume.
        self._lead = 1 + math.ceil((2 + loader.num_workers * (loader.prefetch_factor or 0)) / accumulation)
        self._round_steps = max(self._lead, self._epoch_steps // _ROUNDS_AN_EPOCH)
        one_sampler = issubclass(type(loader), DataLoaderDispatcher)  # one process then draws for all
        batch_size, split = state.train_batch_size, args.accelerator_config.split_batches
        self._step_rows = batch_size * accumulation * (1 if split else args.world_size)
        self._step_batches = accumulation * (args.world_size if one_sampler and not split else 1)
        self._rank, self._ranks = (0, 1) if one_sampler else (args.process_index, args.world_size)
        sampler = loader.batch_sampler.wrapped if isinstance(loader.batch_sampler, _Redrawn) else loader.batch_sampler
        self._lengths = _lengths_in(sampler)
        vars(loader.base_dataloader)["batch_sampler"] = _Redrawn(sampler, self)  # DataLoader refuses plain assignment

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        skipped = 0 if args.ignore_data_skip else state.global_step % self._epoch_steps
        self._epoch_start = state.global_step - skipped

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        number, into = divmod(state.global_step - self._epoch_steps, self._round_steps)
        if number >= 0 and into == 0:
            self._observer.share()
            self._plans = {old: plan for old, plan in self._plans.items() if old == number - 1}
            self._plans[number] = self._plan(number)
        super().on_step_end(args, state, control, **kwargs)

    def _plan(self, number: int) -> np.ndarray:
        """The rows of a round, drawn without replacement."""
        rng = np.random.default_rng([self._seed, number])
        size = (self._round_steps + self._lead * (number == 0)) * self._step_rows
        waits = rng.exponential(size=len(self._labels)) / draw_weights(self._probability, self._labels)
        plan = np.resize(rng.permutation(np.argpartition(waits, min(size, len(waits)) - 1)[:size]), size)
        if self._lengths is None:
            return plan
        spans = np.arange(size) // (_STEPS_SORTED_TOGETHER * self._step_rows)
        return rng.permutation(plan[np.lexsort([self._lengths[plan], spans])].reshape(-1, self._step_rows)).ravel()

    def _redraw(self, position: int, rows: list[int]) -> list[int]:
        """The rows that stand in for the sampler's batch at this position of the epoch."""
        step, batch = divmod(position, self._step_batches)
        since = self._epoch_start + step - self._epoch_steps
        number = max(0, (since - self._lead) // self._round_steps)
        if since < 0 or number not in self._plans:  # the first pass, or a batch that a resumed run skips
            return rows
        into = since - (number * self._round_steps + self._lead if number else 0)
        slot = (into * self._step_batches + batch) * self._ranks + self._rank
        start = slot * self._step_rows // (self._step_batches * self._ranks)
        return self._plans[number].take(range(start, start + len(rows)), mode="wrap").tolist()

    def _start(self, rows: int | None, stored: State | None) -> None:
        if rows is None:
            raise TrackingError("A stream's rows cannot be drawn again. Use a `Dataset` with ResamplingCallback.")
        arrays = stored.arrays if stored else {}
        self._probability = arrays.get("probability", np.full(rows, np.nan, np.float32))
        self._labels = arrays.get("labels", np.full(rows, -1, np.int32))
        self._plans = {number: arrays[f"plan {number}"] for number in (stored.facts["plans"] if stored else [])}

    def _take(self, looks: np.ndarray) -> None:
        looks = looks[np.diff(looks["row"], append=-1) != 0]  # each row's last
        unknown = np.isnan(looks["probability"])  # `correct` gave only right or wrong
        self._probability[looks["row"]] = np.where(unknown, 0.25 + looks["right"] / 2, looks["probability"])
        self._labels[looks["row"]] = np.nan_to_num(looks["label"], nan=-1)

    def _state(self) -> State:
        plans = {f"plan {number}": plan for number, plan in self._plans.items()}
        return State({"probability": self._probability, "labels": self._labels, **plans}, {"plans": list(self._plans)})


def _lengths_in(sampler: Any) -> np.ndarray | None:
    """The rows' lengths, if this sampler or one inside it batches by them."""
    while sampler is not None and not hasattr(sampler, "lengths"):
        sampler = getattr(sampler, "batch_sampler", getattr(sampler, "sampler", None))
    return None if sampler is None else np.array(sampler.lengths[:])


class _Redrawn(Wrapper):
    """A batch sampler with as many batches as the Trainer's own, each as long."""

    def __init__(self, sampler: Any, callback: ResamplingCallback) -> None:
        super().__init__(sampler)
        self._callback = callback

    def __iter__(self) -> Iterator[list[int]]:
        for position, rows in enumerate(self.wrapped):
            yield self._callback._redraw(position, rows)
