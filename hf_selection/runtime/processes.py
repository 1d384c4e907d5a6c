"""Where this process stands among those of a launcher. A lone process never imports torch for it."""

import json
import os
import sys
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

from hf_selection.data.stored import Json, from_json, to_json

if TYPE_CHECKING:
    from hf_selection.runtime.board import Board


def rank_and_count() -> tuple[int, int]:
    """This process's rank, and the number of processes."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    if "RANK" in os.environ:
        return int(os.environ["RANK"]), int(os.environ.get("WORLD_SIZE", 1))
    return 0, 1


def count() -> int:
    return rank_and_count()[1]


def is_main() -> bool:
    return rank_and_count()[0] == 0


def local_rank() -> int:
    """This process's rank on its own machine."""
    return int(os.environ.get("LOCAL_RANK", rank_and_count()[0]))


def board() -> "Board | None":
    """Where the processes leave each other messages, or None for a lone process."""
    return _board(os.getpid()) if count() > 1 else None


@cache
def _board(_process: int) -> "Board":
    """A forked process must not use its parent's connection."""
    from hf_selection.runtime.board import Board

    return Board(*rank_and_count())


def on_main[T](topic: str, action: Callable[[], T], kind: type[T]) -> T:
    """Run `action` on the main process alone. Every other one waits for its result or its error, however long.

    Args:
        topic: What the action is about. The n-th call with a topic on one process meets the n-th on the others.
        kind: The type of the result, which travels as JSON.
    """
    messages = board()
    if messages is None:
        return action()
    conversation = messages.open(topic)
    if is_main():
        with conversation.reporting_errors("result"):
            result = action()
            conversation.post("result", to_json(result).encode())
    else:
        result = from_json(json.loads(conversation.wait("result", 0)), kind)
    conversation.close(["result"])
    return result


def run_on_main(topic: str, action: Callable[[], object]) -> None:
    """`on_main`, for an action without a result."""

    def run() -> bool:
        action()
        return True

    on_main(topic, run, bool)


def all_gather(topic: str, value: Json) -> list[Json]:
    """Every process's value, by rank. All processes must make the call."""
    messages = board()
    if messages is None:
        return [value]
    conversation = messages.open(topic)
    conversation.post(str(messages.rank), to_json(value).encode())
    values = [json.loads(conversation.wait(str(rank), rank)) for rank in range(messages.count)]
    conversation.close(map(str, range(messages.count)))
    return values
