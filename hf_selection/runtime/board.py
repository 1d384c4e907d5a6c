"""Messages between the processes of one launch, through the launcher's key-value store.

Our calls use no collective and open no process group. So no timeout ends a process that works for long, the group that
a Trainer opens later has the Trainer's timeout, and no process waits for one that has not begun the same work, as in
`main_process_first()`. Machines need no shared disk. Messages are bytes or JSON, never pickles.
"""

import atexit
import builtins
import contextlib
import json
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta

import torch.distributed as dist

from hf_selection.data.digests import digest

_PART_BYTES = 4 << 20  # the store refuses values of over 8 MB
_CONNECTING = timedelta(days=1)  # the main process may come long after the others
_HEARTBEAT_SECONDS = 5.0
_SILENCE_SECONDS = 3600.0  # after which a process is taken to have died with its machine
_RESULT, _ERROR = b"+", b"!"


class Board:
    """This process's connection to the store."""

    def __init__(self, rank: int, count: int) -> None:
        self.rank = rank
        self.count = count
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        self.store = dist.PrefixStore(f"hf_selection/{attempt}", _connect(rank))
        self._calls = Counter[str]()
        self._stopped = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)
        self._heart.start()
        atexit.register(self._leave, os.getpid())
        disconnect_at_exit()

    def open(self, topic: str) -> Conversation:
        """The next conversation on this topic."""
        self._calls[topic] += 1
        return Conversation(self, digest(topic, self._calls[topic]))

    def heartbeats(self, rank: int) -> int:
        return self.store.add(f"alive/{rank}", 0)

    def _beat(self) -> None:
        with contextlib.suppress(dist.DistError):
            self.store.add(f"alive/{self.rank}", 1)
            while not self._stopped.wait(_HEARTBEAT_SECONDS):
                self.store.add(f"alive/{self.rank}", 1)

    def _leave(self, owner: int) -> None:
        if os.getpid() != owner:
            return
        self._stopped.set()
        self._heart.join()
        with contextlib.suppress(dist.DistError):
            self.store.set(f"left/{self.rank}", "")
            # Where the store lives in this process, give the others a moment to fetch its last messages.
            others = [f"left/{rank}" for rank in range(self.count)]
            deadline = time.monotonic() + 30 * _hosts_the_store(self.rank)
            while time.monotonic() < deadline and not self.store.check(others):
                time.sleep(0.05)


class Conversation:
    """The messages of one call, by name."""

    def __init__(self, board: Board, prefix: str) -> None:
        self._board = board
        self._store = dist.PrefixStore(prefix, board.store)
        self._set: Callable[..., None] = self._store.set  # it takes bytes too, which its stub leaves out

    def first_value(self, name: str, value: str) -> str:
        """The value that the first process to come here gave."""
        return self._store.compare_set(f"{name}/first", "", value).decode()

    def claim(self, name: str) -> int:
        """The rank of the process that is to post this message: ours, unless another has claimed it."""
        return int(self.first_value(name, str(self._board.rank)))

    def post(self, name: str, content: bytes, status: bytes = _RESULT) -> None:
        starts = range(0, len(content), _PART_BYTES)
        for number, start in enumerate(starts):
            self._set(f"{name}/{number}", content[start : start + _PART_BYTES])
        self._set(name, status + b"%d" % len(starts))

    @contextlib.contextmanager
    def reporting_errors(self, name: str) -> Iterator[None]:
        """If the block fails, those who wait for this message raise its error."""
        try:
            yield
        except BaseException as error:
            kind = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
            self.post(name, json.dumps([kind.__name__, str(error)]).encode(), _ERROR)
            raise

    def wait(self, name: str, sender: int) -> bytes:
        """A message, as soon as it is there.

        Raises:
            ConnectionError: Its sender has ended without posting it.
        """
        self._wait_for(name, sender)
        header = self._store.get(name)
        content = b"".join(self._store.get(f"{name}/{number}") for number in range(int(header[1:])))
        if header[:1] == _ERROR:
            raise _rebuilt_error(*json.loads(content))
        return content

    def close(self, names: Iterable[str]) -> None:
        """Say that this process is done. The last one to be deletes the messages."""
        if self._store.add("closed", 1) < self._board.count:
            return
        for name in names:
            parts = range(int(self._store.get(name)[1:]))
            for key in [name, f"{name}/first", *(f"{name}/{number}" for number in parts)]:
                self._store.delete_key(key)

    def _wait_for(self, name: str, sender: int) -> None:
        pause = 0.001
        beats = 0
        last_heard = time.monotonic()
        while not self._store.check([name]):
            time.sleep(pause)
            pause = min(2 * pause, 0.1)
            latest = self._board.heartbeats(sender)
            if latest != beats or not latest:  # one that has not connected yet is busy with something else
                beats = latest
                last_heard = time.monotonic()
            is_silent = time.monotonic() - last_heard > _SILENCE_SECONDS
            has_ended = is_silent or self._board.store.check([f"left/{sender}"])
            if has_ended and not self._store.check([name]):
                raise ConnectionError(f"Process {sender} ended before it had done its part. See its output.")


def _rebuilt_error(name: str, message: str) -> Exception:
    """The sender's error, if it is of a kind that a caller may catch."""
    kind = getattr(builtins, name)
    if issubclass(kind, ValueError | OSError | TypeError | ImportError) and not issubclass(kind, UnicodeError):
        return kind(message)
    return RuntimeError(f"Another process failed with {name}: {message}")


def _connect(rank: int) -> dist.Store:
    if "MASTER_ADDR" in os.environ and "RANK" in os.environ:
        return dist.TCPStore(
            os.environ["MASTER_ADDR"],
            int(os.environ["MASTER_PORT"]),
            is_master=_hosts_the_store(rank),
            timeout=_CONNECTING,
            wait_for_workers=False,
            multi_tenant=True,  # so that a process group can be opened on the same port, before or after
        )
    if dist.group.WORLD is None:
        raise ValueError(
            "RANK and WORLD_SIZE are set, but MASTER_ADDR is not, so the processes cannot find each other. "
            "Start them with `accelerate launch` or `torchrun`, or unset RANK."
        )
    return dist.group.WORLD.get_group_store()


def _hosts_the_store(rank: int) -> bool:
    """Under torchrun and `accelerate launch`, the launcher does."""
    return rank == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"


def disconnect_at_exit() -> None:
    """Left to the interpreter's shutdown, gloo's threads now and then abort a process that has finished its work."""
    atexit.unregister(_disconnect)
    atexit.register(_disconnect)


def _disconnect() -> None:
    if dist.is_initialized() and dist.get_backend() == "gloo":
        dist.destroy_process_group()
