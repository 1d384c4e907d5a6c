"""`Tracker`: how each row fares during training (Toneva et al. 2018; Liu et al., section 4), in any training loop."""

import time
from collections.abc import Mapping, Sequence, Sized
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import torch
from datasets import Dataset, DatasetDict, IterableDataset
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from hf_selection.data import recipe
from hf_selection.data.arguments import check_fraction
from hf_selection.data.columns import refuse_overwrite, row_ids, stream_features, with_columns
from hf_selection.data.splits import on_train
from hf_selection.data.steps import TrackStep
from hf_selection.runtime import processes
from hf_selection.tracking.errors import TrackingError
from hf_selection.tracking.heads import Correct, Forward, Head
from hf_selection.tracking.matching import trained_positions
from hf_selection.tracking.observations import Buffer
from hf_selection.tracking.positions import checked_positions
from hf_selection.tracking.readings import Classes
from hf_selection.tracking.signature import Signature, as_dataset
from hf_selection.tracking.state import Counts, Progress, State
from hf_selection.tracking.streams import example_key
from hf_selection.tracking.totals import COLUMNS, Totals

FILE = "_forgetting.safetensors"  # the underscore keeps it out of `Trainer.push_to_hub`
_STEPS_BETWEEN_EXCHANGES = 512


class Tracker:
    """Records whether the model gets each row right whenever a training loop shows it.

    In several processes, each makes every call, and `update` equally often; each then holds the whole result.
    `accelerator.register_for_checkpointing(tracker)` saves and resumes it with the rest of the run.

    Args:
        rows: The training set, or the number of its rows. Given the set, `add_columns` knows its rows in any order.
        correct: For models without logits: a function from (outputs, labels) to one value a row, either whether it is
            right or the probability given to its right answer.
        token_share: The fraction of a row's targets that must be right for the row to be. By default half for language
            models, and all for token classification, extractive QA and multi-label rows.
        shift: Whether each position predicts the next label. By default this is read from the model's own loss.
        tokenizer: The one that made the set's `input_ids`, so that `add_columns` also knows the raw rows.

    Examples:
        >>> tracker = Tracker(3)
        >>> tracker.update([2, 0], torch.tensor([[2.0, 0.0], [2.0, 0.0]]), torch.tensor([0, 1]))
        >>> tracker.add_columns(Dataset.from_dict({"text": ["a", "b", "c"]}))["learned"][:]
        [False, None, True]
    """

    def __init__(
        self,
        rows: int | Sized,
        correct: Correct | None = None,
        *,
        token_share: float | None = None,
        shift: bool | None = None,
        tokenizer: PreTrainedTokenizerBase | None = None,
    ) -> None:
        dataset = as_dataset(rows)
        if dataset is not None:
            signature = Signature.of(dataset, tokenizer=tokenizer)
        else:
            signature = Signature(len(rows) if isinstance(rows, Sized) else rows)
        self._begin(fresh_state(signature), head_for(correct, token_share, shift))

    def _begin(self, state: State, head: Head) -> None:
        self.state = state
        self.head = head
        self.name = "Tracker"  # for the recipe
        self.trained_on: object = None  # a dataset that has no keys can still be known as the very same object
        self._buffer = Buffer()
        self._last_step = state.progress.step

    @classmethod
    def from_state(cls, state: State, head: Head | None = None) -> Self:
        tracker = cls.__new__(cls)
        tracker._begin(state, head or Head())
        return tracker

    def update(self, row_ids: Tensor | np.ndarray | Sequence[int], outputs: object, labels: object) -> None:
        """Record one batch, as one step. It does not wait for the device.

        Args:
            row_ids: Each row's position in the training set.
            outputs: What the model returned, or its logits.
            labels: The batch's labels. For extractive QA, the pair of start and end positions.

        Raises:
            TrackingError: The outputs and labels fit no known task, or an id is no position in the training set.
        """
        spans = {}
        if isinstance(labels, tuple | list) and self.head.correct is None:
            spans = dict(zip(("start_positions", "end_positions"), labels))
        step = self._last_step + 1
        with torch.no_grad():
            self.observe(torch.as_tensor(row_ids).reshape(-1).clone(), step, Forward(outputs, labels, inputs=spans))
        self.end_step(step)
        if step == 1:  # so that a mistake shows at once
            self.synchronize()

    def observe(self, rows: np.ndarray | Tensor, step: int, forward: Forward) -> None:
        """Record one of a step's batches."""
        self.record(rows, step, self.head.read(forward))

    def record(self, rows: np.ndarray | Tensor, step: int, readings: Tensor | Classes) -> None:
        """The same, for a batch that was read already."""
        self._buffer.add(rows, step, readings)

    def end_step(self, step: int) -> None:
        self._last_step = step
        if step - self.state.progress.step >= _STEPS_BETWEEN_EXCHANGES:
            self.synchronize()

    def synchronize(self) -> None:
        """Bring all processes' observations into the totals. All must call this after the same step."""
        progress = self.state.progress
        if progress.step == self._last_step:
            return
        progress.step = self._last_step
        observations = self._buffer.exchange()
        self._check_rows(observations["row"])
        # `correct` may give no loss at all, but a model that gives NaN has measured nothing.
        diverged = np.isnan(observations["loss"]) & (self.head.correct is None)
        if diverged.any():
            progress.diverged += int(diverged.sum())
            observations = observations[~diverged]
        progress.epoch.observations += len(observations)
        progress.epoch.right += int(observations["right"].sum(dtype=np.int64))
        progress.epoch.forgetting_events += self.state.totals.add(observations)

    def _check_rows(self, rows: np.ndarray) -> None:
        signature = self.state.signature
        if signature is not None and len(rows) and not 0 <= rows[0] <= rows[-1] < signature.rows:
            raise TrackingError(
                f"Row ids must be positions in the training set, from 0 to {signature.rows - 1}, "
                f"but they run from {rows[0]} to {rows[-1]}."
            )

    def end_epoch(self) -> Counts:
        """The counts since this was last called."""
        self.synchronize()
        counts = self.state.progress.epoch
        self.state.progress.epoch = Counts()
        return counts

    def add_columns[Tracked: (Dataset, DatasetDict, IterableDataset)](
        self, dataset: Tracked, *, check_order: bool = True
    ) -> Tracked:
        """The dataset with the tracked columns.

        Args:
            dataset: The training set. Where the tracker was given the set itself, also the same rows after shuffling,
                filtering, splitting or concatenating; those that were not trained on get nulls. Of a `DatasetDict`,
                "train" gets values and the others nulls.
            check_order: False takes the rows to be those of the training set, in its order, without any check.

        Raises:
            ValueError: Nothing proves which row is which, a column would replace one of yours, or the run diverged.
        """
        self.synchronize()
        return self.columns_so_far(dataset, check_order=check_order)

    def columns_so_far[Tracked: (Dataset, DatasetDict, IterableDataset)](
        self, dataset: Tracked, *, check_order: bool = True
    ) -> Tracked:
        """`add_columns` with what the totals hold, which needs no other process."""
        if isinstance(dataset, IterableDataset):
            return self._add_to_stream(dataset)
        return on_train(dataset, lambda split: self._add_to_rows(split, check_order))

    def columns_at(self, places: np.ndarray) -> dict[str, pa.Array]:
        """The tracked columns of the rows at these positions of the training set."""
        self._check_convergence()
        return self.state.totals.columns(places)

    def _check_convergence(self) -> None:
        diverged = self.state.progress.diverged
        if diverged and diverged > self.state.totals.arrays["times_seen"].sum():
            raise ValueError(
                f"The model gave NaN for most of the rows that it saw ({diverged:,} times), so they were not measured. "
                "Train again, with a lower learning rate or in a wider precision."
            )

    def _step(self) -> TrackStep:
        return TrackStep(call=self.name, settings=self.state.progress.run, columns=COLUMNS.names)

    def _add_to_rows(self, dataset: Dataset, check_order: bool) -> Dataset:
        refuse_overwrite(dataset, COLUMNS.names)
        columns = self.columns_at(self._places(dataset, check_order))
        return with_columns(dataset, columns | row_ids(dataset), self._step())

    def _places(self, dataset: Dataset, check_order: bool) -> np.ndarray:
        signature = self.state.signature
        if signature is None:
            places = self.state.totals.places_of(np.fromiter(map(example_key, dataset), np.int64, len(dataset)))
            if not (places >= 0).any():
                raise ValueError(
                    "Training read a stream, and none of these rows was in it. Pass them with the stream's columns."
                )
            return places
        by_position = not check_order or (self.name == "Tracker" and not signature.keys)
        if not by_position:
            return trained_positions(signature, dataset)
        if len(dataset) != signature.rows:
            raise ValueError(f"This dataset has {len(dataset):,} rows, and the training set had {signature.rows:,}.")
        return checked_positions(dataset, self.state.totals.last_labels) if check_order else np.arange(len(dataset))

    def _add_to_stream(self, stream: IterableDataset) -> IterableDataset:
        if self.state.signature is not None:
            raise TypeError("Training read rows by position, which a stream has none of. Pass a `Dataset`.")
        self._check_convergence()
        refuse_overwrite(stream, COLUMNS.names)
        features = stream_features(stream, COLUMNS)
        result = stream.map(_StreamColumns(self.state.totals), batched=True, features=features)
        recipe.record(result.info, [self._step()])
        return result

    def state_dict(self) -> dict[str, Tensor]:
        """All that was recorded, as tensors."""
        self.synchronize()
        return {name: torch.from_numpy(array).clone() for name, array in self.state.to_arrays().items()}

    def load_state_dict(self, state_dict: Mapping[str, Tensor]) -> None:
        """Go on from what `state_dict` gave.

        Raises:
            TrackingError: That was a run on other rows.
        """
        self.resume(State.from_arrays({name: tensor.cpu().numpy().copy() for name, tensor in state_dict.items()}))

    def resume(self, stored: State, dataset: Dataset | None = None) -> None:
        """Go on from the state of an earlier run on the same rows."""
        ours = self.state.signature
        if ours is None or stored.signature is None:
            is_alike = ours is None and stored.signature is None
            difference = None if is_alike else "is a stream in one run and not in the other"
        else:
            difference = stored.signature.difference(ours, dataset)
        if difference is not None:
            raise TrackingError(
                f"Against the checkpoint's run, the training set {difference}. Resume with the same rows, "
                "or load the checkpoint as the model and start a new run."
            )
        stored.progress.started = time.time()
        self.state = State(stored.totals, ours, stored.progress, stored.plans)
        self._buffer = Buffer()
        self._last_step = stored.progress.step

    def save(self, folder: str | Path) -> None:
        """Write the state to a folder, for `load`."""
        self.synchronize()
        processes.run_on_main("save tracking", lambda: self.state.save(Path(folder, FILE)))

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """The tracker that `save` wrote to a folder.

        Raises:
            FileNotFoundError: The folder holds none.
            ValueError: It is damaged, or is of a newer release.
        """
        return cls.from_state(State.load(Path(folder, FILE)))


def fresh_state(signature: Signature | None) -> State:
    return State(Totals(None if signature is None else signature.rows), signature, Progress(started=time.time()))


def head_for(correct: Correct | None, token_share: float | None, shift: bool | None) -> Head:
    return Head(correct, None if token_share is None else check_fraction(token_share, "token_share"), shift)


class _StreamColumns:
    def __init__(self, totals: Totals) -> None:
        self.totals = totals

    def __call__(self, batch: dict[str, list[object]]) -> dict[str, list[object]]:
        keys = [example_key(dict(zip(batch, values))) for values in zip(*batch.values())]
        columns = self.totals.columns(self.totals.places_of(np.array(keys, np.int64)))
        return {name: column.to_pylist() for name, column in columns.items()}
