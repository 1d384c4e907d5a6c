"""Calling the user's training function, and keeping each finished run."""

import contextlib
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
from types import CodeType
from typing import Any

import datasets
import numpy as np
from datasets import Dataset
from datasets.fingerprint import Hasher

from hf_selection.core import processes
from hf_selection.core.columns import content_digest
from hf_selection.core.files import cache_folder, write_whole

logger = logging.getLogger(__name__)
_RUN_FORMAT = 1
_NOT_QUALITY = re.compile(r"runtime|per_second|flos|_time$|^(epoch|step|steps|global_step)$")


class Runner:
    def __init__(self, train: Callable[..., Any], folder: str | Path | None) -> None:
        self.train, self.done = train, dict[str, dict[str, Any]]()
        self.digests = weakref.WeakKeyDictionary[Dataset, str]()
        budget = inspect.signature(train).parameters.get("max_steps")
        self.takes_steps = budget is not None
        self.no_limit = {"max_steps": -1} if budget is not None and budget.default is budget.empty else {}
        self.identity = _identity(train) if folder is not None or datasets.is_caching_enabled() else None
        self.folder = Path(folder or cache_folder() / "comparisons")

    def run(self, dataset: Dataset, seed: int, steps: int | None) -> dict[str, Any]:
        if dataset not in self.digests:  # all rows come up in many runs
            self.digests[dataset] = content_digest(dataset)
        key = Hasher.hash([_RUN_FORMAT, self.identity, self.digests[dataset], str(dataset.format), seed, steps])
        file = self.folder / f"{key}.json"
        result = processes.on_main(
            lambda: self.done.get(key) or (json.loads(file.read_bytes()) if self.identity and file.exists() else None)
        )
        if result is None:
            result = processes.gather(self._train(dataset, seed, steps))[0]
            if self.identity and processes.is_main() and all(map(np.isfinite, result["metrics"].values())):
                write_whole(file, json.dumps(result).encode())
        self.done[key] = result
        return result

    def _train(self, dataset: Dataset, seed: int, steps: int | None) -> dict[str, Any]:
        with _optimizer_steps() as counted:
            start = time.perf_counter()
            answer = self.train(dataset, seed, **({"max_steps": steps} if steps else self.no_limit))
            seconds = time.perf_counter() - start
        answer = answer if isinstance(answer, Mapping) else {"score": answer}
        numbers = {
            name: float(value)
            for name, value in answer.items()
            if isinstance(value, Real) or getattr(value, "ndim", 1) == 0
        }
        metrics = {name: value for name, value in numbers.items() if not _NOT_QUALITY.search(name)}
        taken = int(numbers.get("steps", max(counted.values(), default=steps or 0)))
        return {"rows": len(dataset), "steps": taken or None, "seconds": seconds, "metrics": metrics}


@contextlib.contextmanager
def _optimizer_steps() -> Iterator[dict[int, int]]:
    """The steps of each optimizer, so that the training function need not report them."""
    from torch.optim.optimizer import register_optimizer_step_post_hook

    counts = Counter[int]()
    with register_optimizer_step_post_hook(lambda optimizer, *_: counts.update([id(optimizer)])):
        yield counts


def _identity(train: Callable[..., Any]) -> str | None:
    try:
        return Hasher.hash(_described(train, set()))
    except Exception as error:  # whatever the objects that it refers to raise when pickled
        logger.warning("Finished runs will not be kept, as the training function cannot be hashed: %s", error)
        return None


def _described(value: Any, seen: set[int]) -> Any:
    """A function as its code and all that it refers to. Pickled as it is, an imported one would be only its name."""
    if isinstance(value, functools.partial):
        return _described(value.func, seen), value.args, value.keywords
    if inspect.ismethod(value):
        return _described(value.__func__, seen), value.__self__
    if inspect.ismodule(value):
        constants = {name: one for name, one in vars(value).items() if name.isupper() and isinstance(one, Real | str)}
        file = Path(getattr(value, "__file__", None) or "")
        return value.__name__, constants, file.is_file() and file.read_bytes()
    if not inspect.isfunction(value) or "site-packages" in value.__code__.co_filename:
        return value
    if id(value) in seen:
        return value.__qualname__
    seen.add(id(value))
    referred = [cell.cell_contents for cell in value.__closure__ or ()]
    referred += [value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__]
    return value.__code__, value.__defaults__, value.__kwdefaults__, [_described(one, seen) for one in referred]


def _names(code: CodeType) -> list[str]:
    inner = [name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names(constant)]
    return [*code.co_names, *inner]
