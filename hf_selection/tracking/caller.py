"""What the Trainer does not hand a callback, found among the functions that called it.

A callback gets neither the Trainer, nor the handler that passes logs on, nor the checkpoint that is being resumed.
"""

import inspect
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from transformers import Trainer


def calling[T](kind: type[T]) -> T | None:
    """The innermost object of this class whose method is running."""
    return next((value for value in _variables("self") if isinstance(value, kind)), None)


def resumed_checkpoints() -> list[Path]:
    """The folders that the callers were given to resume from."""
    return [Path(value) for value in _variables("resume_from_checkpoint") if isinstance(value, str | os.PathLike)]


def trial_folder() -> str | None:
    """Where the running trial of a hyperparameter search keeps its checkpoints."""
    trainer = calling(Trainer)
    return None if trainer is None else trainer._get_output_dir(next(_variables("trial"), None))


def _variables(name: str) -> Iterator[Any]:
    frame = inspect.currentframe()
    while frame is not None:
        if name in frame.f_code.co_varnames:
            yield frame.f_locals.get(name)
        frame = frame.f_back
