"""`ForgettingCallback`: a `Tracker` in a stock Trainer."""

from collections.abc import Sized
from pathlib import Path
from typing import Self

import numpy as np
from datasets import Dataset, DatasetDict, IterableDataset
from transformers import TrainerControl, TrainerState, TrainingArguments
from transformers.trainer_callback import CallbackHandler

from hf_selection.data.columns import ROW_ID
from hf_selection.runtime import processes
from hf_selection.tracking.callback import TrackingCallback
from hf_selection.tracking.caller import calling, trial_folder
from hf_selection.tracking.checkpoints import latest_state
from hf_selection.tracking.observations import is_distributed
from hf_selection.tracking.signature import as_dataset
from hf_selection.tracking.tracker import FILE, Tracker


class ForgettingCallback(TrackingCallback):
    """Records whether the model gets each row right whenever training shows it, and changes nothing about training.

    It reads the forward passes that training makes anyway: with dropout on, and before that step's update. Each
    `train()` starts afresh, unless it resumes from a checkpoint.

    Args:
        correct, token_share, shift: As for `Tracker`.

    Raises:
        TrackingError: From `train()`, before the first update, where rows or answers cannot be told.
    """

    _is_of_a_search = False

    def add_columns[Tracked: (Dataset, DatasetDict, IterableDataset)](
        self, dataset: Tracked, *, check_order: bool = True
    ) -> Tracked:
        """The dataset with the tracked columns.

        Args:
            dataset: The rows that were trained on, tokenized or raw, also after shuffling, filtering, splitting or
                concatenating. Those that were not trained on get nulls. Of a `DatasetDict`, "train" gets values and
                the others nulls. After training on a stream: that stream, or a `Dataset` with the same columns.
            check_order: False takes the rows to be those of the training set, in its order, without any check.

        Returns:
            The same kind of dataset. For the very list or torch dataset that was trained on, a `Dataset` of the tracked
            columns in its order.

        Raises:
            ValueError: Nothing proves which row is which, a column would replace one of yours, or the run diverged.
        """
        tracker = self.tracker
        if self._is_of_a_search:
            raise ValueError(
                "This callback holds the last trial of a search, which need not be the best. Train once with the best "
                "hyperparameters, or take a trial's own: `ForgettingCallback.load(f'{output_dir}/run-{best.run_id}')`."
            )
        if not is_distributed():  # training may be under way, or have been interrupted
            tracker.synchronize()
        if isinstance(dataset, Dataset | DatasetDict | IterableDataset):
            return tracker.columns_so_far(dataset, check_order=check_order)
        if dataset is not tracker.trained_on or not isinstance(dataset, Sized):
            raise ValueError(
                f"This {type(dataset).__name__} is not the one that was trained on, and its rows cannot be inspected. "
                "Pass `trainer.train_dataset`, or a `datasets.Dataset`."
            )
        rows = as_dataset(dataset) or Dataset.from_dict({ROW_ID: np.arange(len(dataset))})
        return tracker.columns_so_far(rows, check_order=False)

    def save(self, folder: str | Path) -> None:
        """Write the state to a folder, as the end of training does to `output_dir`."""
        state = self.tracker.state
        if not is_distributed():
            self.tracker.synchronize()
        processes.run_on_main("save tracking", lambda: state.save(Path(folder, FILE)))

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """The latest state in a Trainer's `output_dir`, one of its checkpoints, or a folder from `save`.

        Raises:
            FileNotFoundError: The folder holds none.
            ValueError: It is damaged, or is of a newer release.
        """
        callback = cls()
        callback._tracker = Tracker.from_state(latest_state(Path(folder)))
        callback._tracker.name = "ForgettingCallback"
        return callback

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: object
    ) -> None:
        super().on_train_begin(args, state, control, **kwargs)
        self._is_of_a_search = state.is_hyper_param_search

    def on_epoch_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        counts = self.tracker.end_epoch()
        if counts.observations:
            accuracy = counts.right / counts.observations
            _log(args, state, control, {"training_accuracy": accuracy, "forgetting_events": counts.forgetting_events})
        super().on_epoch_end(args, state, control)

    def on_train_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        super().on_train_end(args, state, control)
        folder = trial_folder() if self._is_of_a_search else args.output_dir
        if args.should_save and folder is not None:
            self.tracker.state.save(Path(folder, FILE))
        if is_distributed():
            processes.run_on_main("tracking saved", lambda: None)  # so that every process can load it at once


def _log(args: TrainingArguments, state: TrainerState, control: TrainerControl, logs: dict[str, float]) -> None:
    """Do what `Trainer.log` does. TensorBoard and W&B run before us, so adding to a log on its way would miss them.

    `Trainer.log` itself would cancel the Trainer's own log of this epoch.
    """
    logs = {**logs, "epoch": state.epoch or 0}
    state.log_history.append({**logs, "step": state.global_step})
    handler = calling(CallbackHandler)
    if handler is not None:
        handler.call_event("on_log", args, state, control, logs=logs)
