"""Calling the user's training function, and keeping each finished run until the comparison is done."""

import contextlib
import dataclasses
import functools
import inspect
import json
import logging
import re
import time
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from numbers import Real
from pathlib import Path
from types import FunctionType
from typing import TYPE_CHECKING, SupportsFloat, TypeGuard

import numpy as np
from datasets import Dataset

from hf_selection.comparison.result import Run
from hf_selection.data.digests import dataset_digest, digest
from hf_selection.data.stored import from_json, to_json
from hf_selection.runtime import processes
from hf_selection.runtime.cache import Progress

if TYPE_CHECKING:
    from torch.optim import Optimizer

logger = logging.getLogger(__name__)
TrainingFunction = Callable[..., Mapping[str, object] | float]
_NOT_QUALITY = re.compile(r"runtime|per_second|flos|_time$|^(epoch|step|steps|global_step)$")


class Runner:
    """Must be used within a `cache.job`, which deletes the kept runs unless they are in a folder of the user's."""

    def __init__(self, train: TrainingFunction, full: Dataset, folder: str | Path | None) -> None:
        self._train = train
        self._done: dict[str, Run] = {}
        self._digests = weakref.WeakKeyDictionary[Dataset, str]()
        self._identity = digest(self._described(train))
        self._announces_reuse = folder is None
        parameter = inspect.signature(train).parameters.get("max_steps")
        self.takes_steps = parameter is not None
        self._needs_steps = parameter is not None and parameter.default is parameter.empty
        if not processes.is_main():
            self._kept = Progress()
        elif folder is None:
            self._kept = Progress.in_cache("comparisons", digest(self._identity, self._digest(full)))
        else:
            self._kept = Progress(Path(folder))

    def run(self, dataset: Dataset, seed: int, steps: int | None) -> Run:
        """The main process's result of this run, on every process."""
        key = digest(self._identity, self._digest(dataset), dataset.format, seed, steps)
        known = processes.on_main("kept run", lambda: self._known_runs(key), list[Run])
        if known:
            result = known[0]
        else:
            ours = self._measure(dataset, seed, steps)
            result = processes.on_main("new run", lambda: ours, Run)
            if np.isfinite(list(result.metrics.values())).all():
                self._kept.save(f"{key}.json", to_json(result).encode())
        self._done[key] = result
        return result

    def _known_runs(self, key: str) -> list[Run]:
        if key in self._done:
            return [self._done[key]]
        stored = self._kept.load(f"{key}.json")
        if stored is not None and self._announces_reuse:
            logger.warning("Going on with the finished runs of an interrupted comparison.")
            self._announces_reuse = False
        return [] if stored is None else [from_json(json.loads(stored), Run)]

    def _measure(self, dataset: Dataset, seed: int, steps: int | None) -> Run:
        limit = {"max_steps": steps or -1} if steps or self._needs_steps else {}
        with _counting_steps() as counts:
            start = time.perf_counter()
            answer = self._train(dataset, seed, **limit)
            seconds = time.perf_counter() - start
        named = answer if isinstance(answer, Mapping) else {"score": answer}
        numbers = {name: float(value) for name, value in named.items() if _is_number(value)}
        metrics = {name: value for name, value in numbers.items() if not _NOT_QUALITY.search(name)}
        counted = max(counts.values(), default=steps or 0)
        return Run(len(dataset), int(numbers.get("steps", counted)) or None, seconds, metrics)

    def _digest(self, dataset: Dataset) -> str:
        if dataset not in self._digests:  # all rows come up in many runs
            self._digests[dataset] = dataset_digest(dataset)
        return self._digests[dataset]

    def _described(self, value: object, depth: int = 4) -> object:
        """What tells one training function from another: its own text, and the settings and datasets that it names.

        What it imports or calls is no part of that, which is why runs are kept no longer than they must be.
        """
        if isinstance(value, Dataset):
            return self._digest(value)
        if isinstance(value, Real | str | Path) and not isinstance(value, bool):
            return str(value)
        if not depth:
            return None
        return {name: self._described(part, depth - 1) for name, part in _parts_of(value, is_top=depth > 2).items()}


def _parts_of(value: object, *, is_top: bool) -> Mapping[str, object]:
    if isinstance(value, functools.partial):
        return {"function": value.func, "arguments": value.args, "keywords": value.keywords}
    if inspect.ismethod(value):
        return {"function": value.__func__, "object": value.__self__}
    if inspect.isfunction(value) and is_top:
        variables = inspect.getclosurevars(value)
        defaults = {"defaults": value.__defaults__, "keyword defaults": value.__kwdefaults__}
        return {**variables.nonlocals, **variables.globals, **defaults, "own text": _text_of(value)}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(value, tuple):
        return {str(place): item for place, item in enumerate(value)}
    return {str(key): item for key, item in value.items()} if isinstance(value, dict) else {}


def _text_of(function: FunctionType) -> str:
    """Its compiled code stands in where the source is not at hand, as in an interactive interpreter."""
    code = function.__code__
    constants = [constant for constant in code.co_consts if not inspect.iscode(constant)]
    with contextlib.suppress(OSError):
        return inspect.getsource(function) + code.co_code.hex()
    return repr([code.co_code, code.co_names, constants])


def _is_number(value: object) -> TypeGuard[SupportsFloat]:
    return isinstance(value, Real) or getattr(value, "ndim", 1) == 0


@contextlib.contextmanager
def _counting_steps() -> Iterator[Counter[tuple[int, int]]]:
    """How often each optimizer updated its first weight, so that the training function need not report its steps.

    Counting the calls alone would not do: DeepSpeed's ZeRO makes one for each group of weights, with the others hidden.
    """
    from torch.optim.optimizer import register_optimizer_step_post_hook

    counts = Counter[tuple[int, int]]()

    def count(optimizer: "Optimizer", *_: object) -> None:
        first_weight = next((weight for group in optimizer.param_groups for weight in group["params"]), None)
        counts[id(optimizer), id(first_weight)] += 1

    with register_optimizer_step_post_hook(count):
        yield counts
