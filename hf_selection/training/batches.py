"""Knowing which rows each training batch holds, without the Trainer, the collator or the model seeing an id.

The loader's dataset is wrapped to pass its indices along, and the collator to put them in an envelope with the batch.
accelerate opens the envelope when it moves the batch to the device: in the main process, in the order of delivery.
A dispatching loader sends batches between processes and carries only tensors, so there the ids ride in the batch
until it is sliced for this process.
"""

import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from accelerate.data_loader import DataLoaderDispatcher, DataLoaderShard
from accelerate.utils import find_batch_size, send_to_device
from torch.utils.data import IterableDataset
from torch.utils.data._utils.pin_memory import pin_memory

from hf_selection.training import collation
from hf_selection.training.errors import TrackingError
from hf_selection.training.identity import example_key

_TAGS = "hf_selection_tags"
_BATCHES_CHECKED = 8


class Delivery(NamedTuple):
    batch: Any
    rows: np.ndarray  # positions in the dataset; for a stream, hashes of the examples
    lengths: np.ndarray | None  # the tokens of each row, where the collator joined all rows into one


_delivered: dict[int, tuple[weakref.ref, np.ndarray]] = {}


def deliveries() -> Iterator[Delivery]:
    """The batches that were handed out, are still in use, and were not claimed; the oldest first."""
    for reference, tags in list(_delivered.values()):
        if (batch := reference()) is not None:
            yield Delivery(batch, tags[..., 0].ravel(), tags[0, :, 1] if tags.shape[1] > 1 else None)


def claim(delivery: Delivery) -> None:
    del _delivered[id(delivery.batch)]


def tap(loader: Any) -> None:
    """Make the Trainer's loader report its batches. Doing so twice changes nothing."""
    dispatching = issubclass(type(loader), DataLoaderDispatcher)  # these loaders fake their `__class__`
    if not dispatching and not (issubclass(type(loader), DataLoaderShard) and loader.device is not None):
        raise TrackingError(
            "The training loader must come from `accelerator.prepare`. Prepare it in `get_train_dataloader`."
        )
    base = loader.base_dataloader
    if isinstance(base.collate_fn, _Tagger):
        return
    if base.batch_sampler is None:
        raise TrackingError("The training loader does not batch rows itself. Give it a `batch_size`.")
    if not isinstance(base.dataset, IterableDataset):
        vars(base)["dataset"] = _Indexed(base.dataset)  # DataLoader refuses plain assignment
    base.collate_fn = _Tagger(base.collate_fn, dispatching)
    base._iterator = None  # persistent workers that started earlier hold the old collator
    if dispatching:
        loader.slice_fn = _Slicer(loader.slice_fn)


def dataset_of(loader: Any) -> Any:
    return loader.dataset.wrapped if isinstance(loader.dataset, _Indexed) else loader.dataset


class Wrapper:
    """Stands in for an object, and passes on whatever it does not define itself."""

    def __init__(self, wrapped: Any) -> None:
        self.wrapped = wrapped

    def __getattr__(self, name: str) -> Any:
        if name == "wrapped" or name.startswith("__"):  # unpickling asks before `wrapped` is set
            raise AttributeError(name)
        return getattr(self.wrapped, name)

    def __len__(self) -> int:
        return len(self.wrapped)


class _Picked(NamedTuple):
    rows: Sequence[int]
    examples: Any


class _Indexed(Wrapper):
    def __getitem__(self, index: Any) -> Any:
        return self.wrapped[index]

    def __getitems__(self, indices: list[int]) -> _Picked:
        fetch = getattr(self.wrapped, "__getitems__", None)
        return _Picked(indices, fetch(indices) if fetch else [self.wrapped[index] for index in indices])


class _Tagger:
    def __init__(self, collate: Callable[[Any], Any], dispatching: bool) -> None:
        self.collate, self.dispatching, self.calls = collate, dispatching, 0

    def __call__(self, picked: Any) -> Any:
        rows, examples = picked if isinstance(picked, _Picked) else ([example_key(e) for e in picked], picked)
        self.calls += 1
        marks = collation.marks_of(examples) if self.calls <= _BATCHES_CHECKED else {}
        lengths = collation.lengths_of(examples)
        batch = self.collate(examples)
        if not isinstance(batch, Mapping):
            raise TrackingError(f"The collator must return a dictionary of tensors, not {type(batch).__name__}.")
        tags = np.zeros((len(rows), 1, 2), np.int64)
        tags[:, 0, 0] = rows
        if lengths and len(rows) > 1 and collation.is_flattened(batch, lengths):
            tags[:, 0, 1] = lengths
            tags = tags.reshape(1, -1, 2)
        else:
            collation.check_order(marks, batch)
        if not self.dispatching:
            return _Envelope(batch, tags)
        if find_batch_size(batch) != len(tags):
            raise TrackingError(
                f"The collator turned {len(rows)} rows into {find_batch_size(batch)}. Keep one for one."
            )
        return type(batch)({**batch, _TAGS: torch.from_numpy(tags)})  # type: ignore[call-arg]


class _Envelope:
    def __init__(self, batch: Any, tags: np.ndarray) -> None:
        self.batch, self.tags = batch, tags

    def pin_memory(self) -> "_Envelope":
        return _Envelope(pin_memory(self.batch), self.tags)

    def to(self, device: Any, non_blocking: bool = False) -> Any:
        return _deliver(send_to_device(self.batch, device, non_blocking=non_blocking), self.tags)


class _Slicer:
    def __init__(self, slice_batch: Callable[..., Any]) -> None:
        self.slice_batch = slice_batch

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        batch = self.slice_batch(*args, **kwargs)
        tags = batch.pop(_TAGS)
        batch = _deliver(batch, tags.cpu().numpy())
        batch.hidden_tags = tags
        return batch


@cache
def _traceable(kind: Any) -> type:
    """A subclass of a batch's own type that a weak reference can follow."""

    def __getitem__(self: Any, key: Any) -> Any:
        # The dispatcher fills an uneven last batch from a slice of the first, and asks that slice for its tags.
        return self.hidden_tags if key == _TAGS else kind.__getitem__(self, key)

    return type(kind.__name__, (kind,), {"__getitem__": __getitem__})


def _deliver(batch: Any, tags: np.ndarray) -> Any:
    kind: Any = type(batch)
    batch = _traceable(kind)(dict(batch))
    key = id(batch)
    _delivered[key] = weakref.ref(batch, lambda _: _delivered.pop(key, None)), tags
    return batch
