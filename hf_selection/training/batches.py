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
import xxhash
from accelerate.data_loader import DataLoaderDispatcher, DataLoaderShard
from accelerate.utils import find_batch_size, send_to_device
from torch.utils.data import IterableDataset
from torch.utils.data._utils.pin_memory import pin_memory

_TAGS = "hf_selection_tags"
_BATCHES_CHECKED = 8
PACKING = "Packing merges rows before training sees them. Set `packing=False`; `padding_free` is fine."


class TrackingError(ValueError):
    """Training is set up in a way that hides the row or the answer."""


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


def example_key(example: Mapping[str, Any]) -> int:
    """What identifies a stream's row: a hash of its content, the same in any format."""
    digest = xxhash.xxh3_64()
    for name in sorted(example):
        digest.update(name.encode())
        digest.update(_content(example[name]))
    return digest.intdigest() >> 1


def _content(value: Any) -> bytes:
    if hasattr(value, "__array_interface__") or isinstance(value, torch.Tensor):
        value = np.asarray(value)
    elif isinstance(value, Mapping):
        return b"".join(str(key).encode() + _content(value[key]) for key in sorted(value))
    elif isinstance(value, list | tuple) and not (value and isinstance(value[0], int | float)):
        return b"\0".join(map(_content, value))
    numbers = np.asarray(value) if isinstance(value, int | float | list | tuple | np.ndarray) else None
    if numbers is None or numbers.dtype.kind not in "biuf":
        return _content(value.tolist()) if isinstance(value, np.ndarray) else repr(value).encode()
    rows = numbers.astype(np.float32 if numbers.dtype.kind == "f" else np.int64)
    return rows.tobytes() if rows.ndim < 2 else b"\0".join(map(_content, rows))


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
        marks = _marks(examples) if self.calls <= _BATCHES_CHECKED else {}
        lengths = [len(example["input_ids"]) for example in examples] if _all_have(examples, "input_ids") else None
        batch = self.collate(examples)
        if not isinstance(batch, Mapping):
            raise TrackingError(f"The collator must return a dictionary of tensors, not {type(batch).__name__}.")
        tags = np.zeros((len(rows), 1, 2), np.int64)
        tags[:, 0, 0] = rows
        if lengths and len(rows) > 1 and _is_flattened(batch, lengths):
            tags[:, 0, 1] = lengths
            tags = tags.reshape(1, -1, 2)
        else:
            _check_order(marks, batch)
        if not self.dispatching:
            return _Envelope(batch, tags)
        if find_batch_size(batch) != len(tags):
            raise TrackingError(
                f"The collator turned {len(rows)} rows into {find_batch_size(batch)}. Keep one for one."
            )
        return type(batch)({**batch, _TAGS: torch.from_numpy(tags)})  # type: ignore[call-arg]


def _all_have(examples: Any, name: str) -> bool:
    return isinstance(examples, list) and isinstance(examples[0], Mapping) and all(name in row for row in examples)


def _is_flattened(batch: Mapping[str, Any], lengths: list[int]) -> bool:
    """Whether the rows lie end to end in one, as padding-free collators put them."""
    ids, positions = batch.get("input_ids"), batch.get("position_ids")
    if ids is None or len(ids) != 1 or ids.shape[-1] < sum(lengths):
        return False
    if positions is None:
        return ids.shape[-1] == sum(lengths)
    return bool((positions[..., np.cumsum(lengths) - lengths] == positions[..., :1]).all())


def _marks(examples: Any) -> dict[str, list[int]]:
    """Traits of each example that outlive collation, taken before the collator can change them."""
    if _all_have(examples, "seq_lengths"):
        raise TrackingError(PACKING)
    marks = {}
    for name in ("label", "labels"):
        if _all_have(examples, name) and all(
            isinstance(row[name], int | np.integer) or getattr(row[name], "ndim", 1) == 0 for row in examples
        ):
            marks["labels"] = [row[name] if isinstance(row[name], int) else row[name].item() for row in examples]
    if _all_have(examples, "input_ids") and all(
        len(row["input_ids"]) and np.ndim(row["input_ids"][0]) == 0 for row in examples
    ):
        marks["lengths"] = [len(row["input_ids"]) for row in examples]
        marks["sums"] = [int(np.asarray(row["input_ids"]).sum()) for row in examples]
    return marks


def _check_order(marks: dict[str, list[int]], batch: Mapping[str, Any]) -> None:
    found = {"labels": batch.get("labels")}
    if isinstance(ids := batch.get("input_ids"), torch.Tensor) and "sums" in marks:
        mask: Any = batch.get("attention_mask")
        mask = mask if getattr(mask, "shape", None) == ids.shape else torch.ones_like(ids)
        found |= {"lengths": mask.sum(-1), "sums": (ids * mask).sum(-1)}
    for name, before in marks.items():
        after = values.tolist() if isinstance(values := found.get(name), torch.Tensor) and values.ndim == 1 else before
        if after != before and sorted(after) == sorted(before):
            raise TrackingError("The collator reorders each batch. Keep the order, or sort inside the model.")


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
