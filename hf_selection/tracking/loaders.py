"""All that we change in a Trainer's loader: it reports the rows of each batch, and can be made to draw other rows.

The Trainer, the collator and the model never see an id. The loader's dataset is wrapped to pass its indices along, and
the collator to tag its batch with them. accelerate takes the tags off when it moves the batch to the device: in the
main process, in the order of use. A dispatching loader sends batches between processes and carries only tensors, so
there the tags ride in the batch until it is sliced for this process.
"""

import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from accelerate.data_loader import DataLoaderDispatcher, DataLoaderShard
from accelerate.utils import find_batch_size, send_to_device
from torch import Tensor
from torch.utils.data import IterableDataset
from torch.utils.data._utils.pin_memory import pin_memory

from hf_selection.tracking import collation
from hf_selection.tracking.errors import TrackingError
from hf_selection.tracking.packing import LENGTHS
from hf_selection.tracking.streams import example_key

type Loader = DataLoaderShard | DataLoaderDispatcher
type Batch = Mapping[str, Tensor]
type Redraw = Callable[[int, list[int]], list[int]]  # from a batch's position and rows to the rows that stand in

# Tags are integers of the shape (lines of the batch, rows in a line, 2): each row's id, and its length in tokens.
_TAGS = "hf_selection_tags"
_ID, _LENGTH = 0, 1
_BATCHES_CHECKED = 8


class TaggedBatch(NamedTuple):
    batch: Batch
    rows: np.ndarray  # positions in the dataset; for a stream, keys of the examples
    lengths: list[int] | None  # the tokens of each row, where the collator laid all rows end to end


_in_use: dict[int, tuple[weakref.ref[Batch], np.ndarray]] = {}


def batches_in_use() -> Iterator[TaggedBatch]:
    """The batches that were handed out, still exist, and were not claimed; the oldest first."""
    for reference, tags in list(_in_use.values()):
        batch = reference()
        if batch is not None:
            is_flattened = tags.shape[1] > 1
            yield TaggedBatch(batch, tags[..., _ID].ravel(), tags[0, :, _LENGTH].tolist() if is_flattened else None)


def claim(tagged: TaggedBatch) -> None:
    del _in_use[id(tagged.batch)]


def is_dispatching(loader: Loader) -> bool:
    """Whether one process reads for all."""
    return issubclass(type(loader), DataLoaderDispatcher)  # these loaders fake their `__class__`


def tag_batches(loader: Loader) -> None:
    """Make the loader report its batches. Doing so twice changes nothing.

    Raises:
        TrackingError: The loader is not of a kind that can.
    """
    moves_batches = issubclass(type(loader), DataLoaderShard) and loader.device is not None
    if not moves_batches and not is_dispatching(loader):
        raise TrackingError(
            "The training loader must come from `accelerator.prepare`. Prepare it in `get_train_dataloader`."
        )
    base = loader.base_dataloader
    if isinstance(base.collate_fn, _TaggingCollator):
        return
    if base.batch_sampler is None:
        raise TrackingError("The training loader does not batch rows itself. Give it a `batch_size`.")
    if not isinstance(base.dataset, IterableDataset):
        vars(base)["dataset"] = _IndexedDataset(base.dataset)  # DataLoader refuses plain assignment
    base.collate_fn = _TaggingCollator(base.collate_fn, is_dispatching(loader))
    base._iterator = None  # persistent workers that started earlier hold the old collator
    if is_dispatching(loader):
        vars(loader)["slice_fn"] = _UntaggingSlicer(loader.slice_fn)


def redraw_batches(loader: Loader, redraw: Redraw) -> None:
    """Make the loader ask `redraw` for the rows of each batch. Their number and sizes stay."""
    sampler = _unwrapped(loader.batch_sampler)
    vars(loader.base_dataloader)["batch_sampler"] = _RedrawingSampler(sampler, redraw)


def dataset_of(loader: Loader) -> object:
    return _unwrapped(loader.dataset)


def collator_of(loader: Loader) -> object:
    collator = loader.base_dataloader.collate_fn
    return collator.collate if isinstance(collator, _TaggingCollator) else collator


def grouping_lengths(loader: Loader) -> np.ndarray | None:
    """The rows' lengths, if the loader's sampler or one inside it batches by them."""
    sampler = loader.batch_sampler
    while sampler is not None and not hasattr(sampler, "lengths"):
        sampler = getattr(sampler, "batch_sampler", getattr(sampler, "sampler", None))
    return None if sampler is None else np.array(sampler.lengths[:])


class _Wrapper:
    """Stands in for an object, and passes on whatever it does not define itself."""

    def __init__(self, wrapped: Any) -> None:
        self.wrapped = wrapped

    def __getattr__(self, name: str) -> object:
        if name == "wrapped" or name.startswith("__"):  # unpickling asks before `wrapped` is set
            raise AttributeError(name)
        return getattr(self.wrapped, name)

    def __len__(self) -> int:
        return len(self.wrapped)


def _unwrapped(value: object) -> object:
    return value.wrapped if isinstance(value, _Wrapper) else value


class _RedrawingSampler(_Wrapper):
    def __init__(self, sampler: object, redraw: Redraw) -> None:
        super().__init__(sampler)
        self._redraw = redraw

    def __iter__(self) -> Iterator[list[int]]:
        for position, rows in enumerate(self.wrapped):
            yield self._redraw(position, rows)


class _IndexedExamples(NamedTuple):
    rows: Sequence[int]
    examples: collation.Examples


class _IndexedDataset(_Wrapper):
    def __getitem__(self, index: object) -> object:
        return self.wrapped[index]

    def __getitems__(self, indices: list[int]) -> _IndexedExamples:
        fetch_all = getattr(self.wrapped, "__getitems__", None)
        examples = fetch_all(indices) if fetch_all else [self.wrapped[index] for index in indices]
        return _IndexedExamples(indices, examples)


class _TaggingCollator:
    def __init__(self, collate: Callable[[collation.Examples], Batch], is_dispatching: bool) -> None:
        self.collate = collate
        self.is_dispatching = is_dispatching
        self.calls = 0

    def __call__(self, given: _IndexedExamples | collation.Examples) -> Batch | _BatchWithTags:
        if not isinstance(given, _IndexedExamples):
            if given and isinstance(given[0], Mapping) and LENGTHS in given[0]:
                raise TrackingError("Packing is not tracked in a stream. Load the rows without streaming.")
            given = _IndexedExamples([example_key(example) for example in given], given)
        rows, examples = given
        self.calls += 1
        traits = collation.traits_of(examples) if self.calls <= _BATCHES_CHECKED else {}
        lengths = collation.lengths_of(examples)
        batch = self.collate(examples)
        if not isinstance(batch, Mapping):
            raise TrackingError(f"The collator must return a dictionary of tensors, not {type(batch).__name__}.")

        tags = np.zeros((len(rows), 1, 2), np.int64)
        tags[:, 0, _ID] = rows
        if lengths and len(rows) > 1 and collation.is_flattened(batch, lengths):
            tags[:, 0, _LENGTH] = lengths
            tags = tags.reshape(1, -1, 2)
        else:
            collation.check_order(traits, batch)
        if not self.is_dispatching:
            return _BatchWithTags(batch, tags)
        if find_batch_size(batch) != len(tags):
            raise TrackingError(
                f"The collator turned {len(rows)} rows into {find_batch_size(batch)}. Keep one for one."
            )
        same_kind: Callable[[dict[str, Tensor]], Batch] = batch.__class__
        return same_kind({**batch, _TAGS: torch.from_numpy(tags)})


class _BatchWithTags:
    """torch pins, and accelerate moves, any object that has these methods."""

    def __init__(self, batch: Batch, tags: np.ndarray) -> None:
        self.batch = batch
        self.tags = tags

    def pin_memory(self) -> _BatchWithTags:
        return _BatchWithTags(pin_memory(self.batch), self.tags)

    def to(self, device: torch.device, non_blocking: bool = False) -> Batch:
        return _hand_out(send_to_device(self.batch, device, non_blocking=non_blocking), self.tags)


class _UntaggingSlicer:
    def __init__(self, slice_batch: Callable[..., dict[str, Tensor]]) -> None:
        self.slice_batch = slice_batch

    def __call__(self, *args: object, **kwargs: object) -> Batch:
        sliced = self.slice_batch(*args, **kwargs)
        tags = sliced.pop(_TAGS)
        batch = _hand_out(sliced, tags.cpu().numpy())
        vars(batch)[_TAGS] = tags
        return batch


def _hand_out(batch: Batch, tags: np.ndarray) -> Batch:
    batch = _traceable(batch.__class__)(dict(batch))
    key = id(batch)
    _in_use[key] = weakref.ref(batch, lambda _: _in_use.pop(key, None)), tags
    return batch


@cache
def _traceable(kind: Any) -> Callable[[dict[str, Tensor]], Batch]:
    """A subclass of a batch's own type that a weak reference can follow."""

    def __getitem__(self: Batch, key: str) -> Tensor:
        # The dispatcher fills an uneven last batch from a slice of the first, and asks that slice for its tags.
        return vars(self)[_TAGS] if key == _TAGS else kind.__getitem__(self, key)

    return type(kind.__name__, (kind,), {"__getitem__": __getitem__})
