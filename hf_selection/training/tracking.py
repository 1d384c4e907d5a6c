"""What both callbacks do with the Trainer's events: observe, and carry their state through checkpoints.

The state travels inside `trainer_state.json`. That is the only part of a checkpoint that a callback can fill before
older checkpoints are deleted, and the only one that it gets back on resuming, as it is never told the folder.
"""

import logging
import os
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import IterableDataset
from transformers import TrainerCallback

from hf_selection.core.arguments import check_share
from hf_selection.training import batches, identity
from hf_selection.training.errors import TrackingError
from hf_selection.training.heads import Correct, Head
from hf_selection.training.observer import Observer
from hf_selection.training.state import State

logger = logging.getLogger(__name__)
TRAINER_STATE = "trainer_state.json"


class TrackingCallback(TrainerCallback):
    key: str  # of its entry among the Trainer's `stateful_callbacks`

    def __init__(
        self, correct: Correct | None = None, *, token_share: float | None = None, shift: bool | None = None
    ) -> None:
        self._head_options = correct, None if token_share is None else check_share(token_share, "token_share"), shift
        self._signature: dict[str, Any] | None = None  # None for a stream
        self._stored_at = -1

    def _start(self, rows: int | None, stored: State | None) -> None:
        """Begin a run on so many rows, afresh or from a checkpoint's state."""
        raise NotImplementedError

    def _take(self, looks: np.ndarray) -> None:
        raise NotImplementedError

    def _state(self) -> State:
        raise NotImplementedError

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        loader = kwargs["train_dataloader"]
        self._observer = Observer.attach(kwargs["model"], loader, args, Head(*self._head_options), self._take)
        dataset = batches.dataset_of(loader)
        is_stream = isinstance(dataset, IterableDataset)
        text = state.stateful_callbacks.get(self.key)
        stored = State.from_text(text) if text else None
        if stored is not None:
            _check_same_data(stored.facts["signature"], None if is_stream else dataset)
        if (known := stored.facts["step"] if stored else 0) < state.global_step and state.is_world_process_zero:
            logger.warning("The checkpoint holds no tracking for steps %d to %d.", known + 1, state.global_step)
        self._signature, self._stored_at = None if is_stream else identity.signature(dataset), -1
        self._start(None if is_stream else len(dataset), stored)

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._observer.begin_step(state.global_step + 1)

    def on_substep_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._observer.end_micro_batch(self._take, last=False)

    def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._observer.end_micro_batch(self._take, last=True)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._observer.end_step()
        self._prepare_for_saving(args, state, control)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._stored_at = -1
        self._prepare_for_saving(args, state, control)

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Mend a checkpoint that came without notice, because a later callback asked for it."""
        if self._stored_at == state.global_step or not hasattr(self, "_observer"):
            return
        self._store(args, state)
        file = Path(args.output_dir, f"checkpoint-{state.global_step}", TRAINER_STATE)
        if args.should_save and file.exists():
            state.save_to_json(draft := f"{file}.draft")
            os.replace(draft, file)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._observer.detach()
        del self._observer
        state.stateful_callbacks.pop(self.key, None)

    def _prepare_for_saving(self, args: Any, state: Any, control: Any) -> None:
        if control.should_save or (control.should_evaluate and args.save_strategy == "best"):
            self._store(args, state)

    def _store(self, args: Any, state: Any) -> None:
        self._observer.share()
        self._stored_at = state.global_step
        if args.should_save:
            state.stateful_callbacks[self.key] = self._signed_state().to_text()

    def _signed_state(self) -> State:
        arrays, facts = self._state()
        return State(arrays, {**facts, "signature": self._signature, "step": self._stored_at})


def _check_same_data(signature: dict[str, Any] | None, dataset: Any) -> None:
    if signature is None or dataset is None:
        difference = None if signature is dataset else "is a stream in one run and not in the other"
    else:
        difference = identity.difference(signature, dataset)
    if difference:
        raise TrackingError(
            f"Against the checkpoint's run, the training set {difference}. Resume with the same rows, "
            "or load the checkpoint as the model and start a new run."
        )
