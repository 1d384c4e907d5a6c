"""`ForgettingCallback`: how each row fares during training (Toneva et al. 2018; Liu et al., section 4)."""

import inspect
import json
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from datasets import Dataset, Features, IterableDataset
from transformers.trainer_callback import CallbackHandler

from hf_selection.core import processes, recipe
from hf_selection.core.columns import on_train, refuse_overwrite, row_ids, with_columns
from hf_selection.core.files import write_whole
from hf_selection.training import identity
from hf_selection.training.state import State
from hf_selection.training.totals import COLUMNS, Totals
from hf_selection.training.tracking import TRAINER_STATE, TrackingCallback

_FILE = "_forgetting.safetensors"  # the underscore keeps it out of `Trainer.push_to_hub`


class ForgettingCallback(TrackingCallback):
    """Records whether the model gets each row right whenever training shows it, and changes nothing about training.

    It reads the forward passes that training makes anyway: with dropout on, and before that step's update. Each
    `train()` starts afresh, unless it resumes from a checkpoint.

    Args:
        correct: For models without logits: a function from (outputs, labels) to one value a row, either whether it is
            right or the probability given to its right answer.
        token_share: The share of a row's targets that must be right for the row to be. By default half for language
            models, and all for token classification, extractive QA and multi-label rows.
        shift: Whether each position predicts the next label. By default this is read from the model's own loss.
    """

    key = "hf_selection.forgetting"
    _totals: Totals | None = None
    _epoch: list[int]  # its looks, right ones and forgetting events so far

    def add_columns(self, dataset: Any, *, check_order: bool = True) -> Any:
        """The dataset with the tracked columns. Of a `DatasetDict`, "train" gets values and the others nulls.

        Args:
            dataset: The rows that were trained on, tokenized or raw, in the same order. A stream's rows are known by
                their content, so it must be the stream as trained on, or a `Dataset` with the same columns.
            check_order: Whether to refuse a dataset whose rows seem to be in another order.
        """
        totals = self._tracked()
        if hasattr(self, "_observer") and not self._observer.distributed:  # training is under way, or was interrupted
            self._observer.share()
        if isinstance(dataset, IterableDataset) and totals.index is not None:
            refuse_overwrite(dataset, COLUMNS.names)
            features = dataset.features and Features({**dataset.features, **Features.from_arrow_schema(COLUMNS)})
            result = dataset.map(self._stream_columns, batched=True, features=features)
            recipe.record(result.info, self._step())
            return result
        return on_train(dataset, lambda split: self._add_to_rows(split, check_order))

    def save(self, folder: str | Path) -> None:
        """Write the state to a folder, as the end of training does to `output_dir`."""
        processes.on_main(lambda: write_whole(Path(folder, _FILE), self._signed_state().to_bytes()))

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """The latest state in a Trainer's `output_dir`, one of its checkpoints, or a folder from `save`."""
        folder = Path(folder)
        files = [folder / _FILE, folder / TRAINER_STATE, *folder.glob(f"checkpoint-*/{TRAINER_STATE}")]
        for file in sorted(filter(Path.exists, files), key=lambda file: (-file.stat().st_mtime_ns, file.name != _FILE)):
            if (stored := _read(file, cls.key)) is not None:
                callback = cls()
                callback._start(None, stored)
                callback._signature = stored.facts["signature"]
                return callback
        raise FileNotFoundError(
            f"No tracking state in {folder}. Give the `output_dir` or a checkpoint of a tracked run."
        )

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        super().on_train_begin(args, state, control, **kwargs)
        model = getattr(getattr(kwargs["model"], "config", None), "name_or_path", "")
        self._run = {"model": recipe.public_name(model) or type(kwargs["model"]).__name__, "steps": state.max_steps}
        self._run |= {"batch_size": state.train_batch_size, "learning_rate": args.learning_rate, "seed": args.seed}

    def on_epoch_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._observer.share()
        looks, right, events = self._epoch
        self._epoch = [0, 0, 0]
        if looks:
            _log(args, state, control, {"training_accuracy": right / looks, "forgetting_events": events})
        super().on_epoch_end(args, state, control, **kwargs)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        super().on_train_end(args, state, control, **kwargs)
        self.save(args.output_dir)

    def _start(self, rows: int | None, stored: State | None) -> None:
        self._totals = Totals.from_arrays(stored.arrays) if stored else Totals(rows)
        self._epoch = stored.facts["epoch"] if stored else [0, 0, 0]
        self._run = stored.facts["run"] if stored else {}

    def _take(self, looks: np.ndarray) -> None:
        counts = len(looks), int(looks["right"].sum(dtype=np.int64)), self._tracked().add(looks)
        self._epoch = [total + count for total, count in zip(self._epoch, counts)]

    def _state(self) -> State:
        return State(self._tracked().to_arrays(), {"epoch": self._epoch, "run": self._run})

    def _tracked(self) -> Totals:
        if self._totals is None:
            raise ValueError("Nothing was tracked yet. Pass this callback to a Trainer, and train.")
        return self._totals

    def _step(self) -> recipe.Step:
        return recipe.step("ForgettingCallback", self._run, columns=COLUMNS.names)

    def _add_to_rows(self, dataset: Dataset, check_order: bool) -> Dataset:
        refuse_overwrite(dataset, COLUMNS.names)
        if self._signature is None:
            return with_columns(dataset, self._by_content(dataset) | row_ids(dataset), self._step())
        checked = dataset if check_order else range(len(dataset))
        if difference := identity.difference(self._signature, checked):
            raise ValueError(
                f"Against the one that was trained on, this dataset {difference}. "
                "Pass `trainer.train_dataset`, or the same rows in the same order before tokenizing."
            )
        return with_columns(dataset, self._tracked().columns(np.arange(len(dataset))) | row_ids(dataset), self._step())

    def _by_content(self, dataset: Dataset) -> dict[str, pa.Array]:
        columns = self._tracked().columns(np.fromiter(map(identity.example_key, dataset), np.int64, len(dataset)))
        if not columns["times_seen"].to_numpy().any():
            raise ValueError(
                "Training read a stream, and none of these rows was in it. Pass them with the stream's columns."
            )
        return columns

    def _stream_columns(self, batch: dict[str, Any]) -> dict[str, list[Any]]:
        keys = [identity.example_key(dict(zip(batch, values))) for values in zip(*batch.values())]
        return {name: column.to_pylist() for name, column in self._tracked().columns(np.array(keys, np.int64)).items()}


def _log(args: Any, state: Any, control: Any, logs: dict[str, float]) -> None:
    """Do what `Trainer.log` does. TensorBoard and W&B run before us, so adding to a log on its way would miss them."""
    logs = {**logs, "epoch": state.epoch}
    state.log_history.append({**logs, "step": state.global_step})
    frame = inspect.currentframe()
    while frame is not None and not isinstance(handler := frame.f_locals.get("self"), CallbackHandler):
        frame = frame.f_back  # a callback is handed neither the Trainer nor the handler that calls it
    if frame is not None:
        handler.call_event("on_log", args, state, control, logs=logs)  # type: ignore[union-attr]


def _read(file: Path, key: str) -> State | None:
    if file.name == _FILE:
        return State.from_bytes(file.read_bytes())
    try:
        text = json.loads(file.read_bytes()).get("stateful_callbacks", {}).get(key)
    except json.JSONDecodeError:  # the checkpoint that a kill interrupted
        return None
    return State.from_text(text) if text else None
