"""Where this process stands among those of `accelerate launch`. A lone process never imports torch for it."""

import atexit
import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

from datasets.utils import tqdm

T = TypeVar("T")


def state() -> Any:
    """Accelerate's shared state under a launcher, else None."""
    distributed = sys.modules.get("torch.distributed")
    started = distributed is not None and distributed.is_available() and distributed.is_initialized()
    if not started and not (int(os.environ.get("WORLD_SIZE", 1)) > 1 and "RANK" in os.environ):
        return None
    import torch
    from accelerate import PartialState
    from accelerate.utils import parse_flag_from_env

    atexit.unregister(_disconnect)
    atexit.register(_disconnect)
    # The argument counts only if no Trainer or Accelerator came first. Without it, CPU processes would not connect.
    return PartialState(cpu=parse_flag_from_env("ACCELERATE_USE_CPU") or not torch.accelerator.is_available())


def _disconnect() -> None:
    """Left to the interpreter's shutdown, gloo's threads now and then abort a process that has finished its work."""
    import torch.distributed

    if torch.distributed.is_initialized() and torch.distributed.get_backend() == "gloo":
        torch.distributed.destroy_process_group()


def rank_and_count() -> tuple[int, int]:
    shared = state()
    return (shared.process_index, shared.num_processes) if shared else (0, 1)


def is_main() -> bool:
    return rank_and_count()[0] == 0


def progress_bar(label: str | None, total: int | None = None, unit: str = "rows") -> Any:
    """A bar that shows on the main process, once the work has taken a second. Without a label, it never does."""
    is_first = os.environ.get("RANK", "0") == "0"  # `is_main` would connect the processes, and not all may come here
    return tqdm(desc=label, total=total, unit=f" {unit}", delay=1, disable=label is None or not is_first)


def gather(value: T) -> list[T]:
    """Every process's value, by rank, on every process."""
    if rank_and_count()[1] == 1:
        return [value]
    from accelerate.utils import gather_object

    return gather_object([value])


def on_main(action: Callable[[], T]) -> T:
    """Run `action` on the main process alone. Every process waits, and gets its result or its error."""
    if rank_and_count()[1] == 1:
        return action()
    outcome: tuple[Any, Exception | None]
    try:
        outcome = (action() if is_main() else None, None)
    except (ValueError, OSError) as error:
        outcome = (None, error)
    result, failure = gather(outcome)[0]
    if failure is not None:
        raise failure
    return cast(T, result)
