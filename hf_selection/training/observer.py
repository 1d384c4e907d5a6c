"""Watching a Trainer's forward passes, for any number of callbacks at the cost of one."""

import itertools
import operator
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hf_selection.core import processes
from hf_selection.training import batches
from hf_selection.training.batches import Delivery
from hf_selection.training.errors import PACKING, TrackingError
from hf_selection.training.heads import FIELDS, Classes, Head

# One look of the model at one row. `label` is known for single-label classification only.
LOOK = np.dtype([("row", "i8"), ("step", "i8"), *((name, "f4") for name in FIELDS)])
_STEPS_BETWEEN_SHARING = 512
_MOST_LOGITS_KEPT = 1 << 20
_NOT_INPUTS = ("label", "mask", "token_type", "position")  # too often alike in different rows to tell them apart

_observers: "weakref.WeakKeyDictionary[torch.nn.Module, Observer]" = weakref.WeakKeyDictionary()


@torch.compiler.disable
def _after_forward(model: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], outputs: Any) -> None:
    """A plain function without state, so that the model can still be compiled, copied and pickled."""
    observer = _observers.get(model)
    if observer is not None and observer.waiting and torch.is_grad_enabled():
        with torch.no_grad():
            observer.observe(model, args, kwargs, outputs)


class Observer:
    """Pairs the first forward pass of each micro-batch with its rows, and hands the looks to its listeners.

    Every listener's callback reports the Trainer's events here; repeats of an event change nothing.
    """

    def __init__(self, model: torch.nn.Module, loader: Any, args: Any, head: Head) -> None:
        self.loader, self.head, self.listeners = weakref.ref(loader), head, list[Callable[[np.ndarray], None]]()
        self.label_names, self.distributed = args.label_names, args.world_size > 1
        self.waiting = self._unpaired = False
        self._step = self._unshared_steps = self._logits_kept = 0
        self._pending: list[tuple[np.ndarray, int, Tensor | Classes]] = []
        self._looks: list[np.ndarray] = []
        self._hook = model.register_forward_hook(_after_forward, with_kwargs=True)

    @classmethod
    def attach(
        cls, model: Any, loader: Any, args: Any, head: Head, listener: Callable[[np.ndarray], None]
    ) -> "Observer":
        """The observer of this run. An option for the head that one callback sets holds for all."""
        _check_setup(args)
        batches.tap(loader)
        observer = _observers.get(model)
        if observer is None or observer.loader() is not loader or listener in observer.listeners:
            if observer is not None:  # left by a run that ended in an error
                observer.detach()
            observer = _observers[model] = cls(model, loader, args, head)
        vars(observer.head).update({name: value for name, value in vars(head).items() if value is not None})
        observer.listeners.append(listener)
        return observer

    def detach(self) -> None:
        self._hook.remove()
        self.waiting = False
        self.listeners.clear()

    def begin_step(self, step: int) -> None:
        self._step, self.waiting = step, True

    def end_micro_batch(self, listener: Callable[[np.ndarray], None], *, last: bool) -> None:
        if listener != self.listeners[0]:
            return
        if self.waiting and self._unpaired:
            raise TrackingError(
                "The model was called with other inputs than the batch's, so its outputs cannot be matched to rows. "
                "In `compute_loss`, pass the batch to the model once as it is: not reordered, joined or altered."
            )
        if self.waiting:
            raise TrackingError(
                "The step ran no forward pass that could be seen. Call `model(...)`, not `model.forward(...)`."
            )
        self.waiting = not last
        self._unshared_steps += last

    def end_step(self) -> None:
        if self._unshared_steps >= _STEPS_BETWEEN_SHARING:
            self.share()

    def observe(self, model: Any, args: tuple[Any, ...], kwargs: dict[str, Any], outputs: Any) -> None:
        delivery = _delivery_behind(args, kwargs)
        self._unpaired = delivery is None
        if delivery is None:
            return
        inputs = {**delivery.batch, **{name: value for name, value in kwargs.items() if value is not None}}
        lengths = None if delivery.lengths is None else delivery.lengths.tolist()
        reading = self.head.read(model, inputs, outputs, self._labels(inputs), lengths)
        count = len(reading.labels if isinstance(reading, Classes) else reading)
        if count != len(delivery.rows):
            raise TrackingError(f"A batch of {len(delivery.rows)} rows gave {count} answers. Tracking needs one a row.")
        batches.claim(delivery)
        self.waiting = False
        self._pending.append((delivery.rows, self._step, reading))
        self._logits_kept += reading.logits.numel() if isinstance(reading, Classes) else 0
        if self._logits_kept > _MOST_LOGITS_KEPT:
            self._read_pending()

    def share(self) -> None:
        """Hand all processes' looks so far to the listeners. Every process must call this at the same steps."""
        if not self._unshared_steps:
            return
        self._read_pending()
        looks, self._looks, self._unshared_steps = np.concatenate([np.zeros(0, LOOK), *self._looks]), [], 0
        if self.distributed:
            looks = np.concatenate(processes.gather(looks))
        looks = looks[np.lexsort([looks["step"], looks["row"]])]
        # A row that fills up an uneven batch may come twice in a step, to the same weights. That is one look.
        first = np.ones(len(looks), bool)
        first[1:] = (np.diff(looks["row"]) != 0) | (np.diff(looks["step"]) != 0)
        for listener in self.listeners:
            listener(looks[first])

    def _labels(self, inputs: Mapping[str, Any]) -> Any:
        names = self.label_names or [name for name in ("labels", "label", "shift_labels") if name in inputs][:1]
        values = tuple(inputs[name] for name in names if name in inputs)
        if self.head.correct is None and "labels" in inputs:
            return inputs["labels"]
        return values[0] if len(values) == 1 else values or None

    def _read_pending(self) -> None:
        if not self._pending:
            return
        rows, steps, readings = zip(*self._pending)
        parts = []
        for width, group in itertools.groupby(readings, lambda one: isinstance(one, Classes) and one.logits.shape[1]):
            alike = list(group)
            parts += [Classes(*map(torch.cat, zip(*alike))).read()] if width else alike
        values = torch.cat(parts).cpu().numpy()
        if np.any((values[:, 1] < 0) | (values[:, 1] > 1)):
            raise TrackingError("`correct` must return booleans, or probabilities of the right answer from 0 to 1.")
        looks = np.zeros(len(values), LOOK)
        looks["row"], looks["step"] = np.concatenate(rows), np.repeat(steps, list(map(len, rows)))
        for name, column in zip(FIELDS, values.T):
            looks[name] = column
        self._looks.append(looks[~np.isnan(looks["right"])])
        self._pending, self._logits_kept = [], 0


def _delivery_behind(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Delivery | None:
    """The batch that a forward pass was given: the very tensors, or else equal ones (CPU processes copy them)."""
    given = dict(enumerate(args)) | kwargs
    for value in list(given.values()):
        if isinstance(value, Mapping):
            given |= value
    tensors = {name: value for name, value in given.items() if isinstance(value, Tensor) and _is_input(name)}
    candidates = list(batches.deliveries())
    found = (one for same in (operator.is_, _equal) for one in candidates if _holds(one.batch, tensors, same))
    return next(found, None)


def _holds(batch: Mapping[str, Any], tensors: dict[Any, Tensor], same: Callable[[Tensor, Any], bool]) -> bool:
    """Whether all tensors that bear a name of the batch are the batch's; where none does, whether any is."""
    if named := [name for name in tensors if name in batch]:
        return all(same(tensors[name], batch[name]) for name in named)
    return any(same(tensor, batch[name]) for name in filter(_is_input, batch) for tensor in tensors.values())


def _is_input(name: object) -> bool:
    return not any(part in str(name) for part in _NOT_INPUTS)


def _equal(one: Tensor, other: Any) -> bool:
    return isinstance(other, Tensor) and one.shape == other.shape and torch.equal(one, other.to(one))


def _check_setup(args: Any) -> None:
    if args.n_gpu > 1:
        raise TrackingError(
            f"With {args.n_gpu} GPUs in one process the Trainer uses nn.DataParallel, whose batches cannot be tracked. "
            f"Run `accelerate launch --multi_gpu --num_processes {args.n_gpu} your_script.py`, which is faster too, "
            "or set CUDA_VISIBLE_DEVICES to one GPU."
        )
    if getattr(args, "packing", False):
        raise TrackingError(PACKING)
    parallelism = getattr(args, "parallelism_config", None)
    if any(getattr(parallelism, f"{kind}_enabled", False) for kind in ("tp", "cp", "sp")):
        raise TrackingError(
            "Tensor, context and sequence parallelism share a row among processes. Use data parallelism."
        )
