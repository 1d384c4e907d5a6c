"""What we keep in the `datasets` cache. Only vectors outlive their job, unless that job was interrupted."""

import atexit
import contextlib
import errno
import itertools
import logging
import time
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path

import datasets
import pyarrow as pa

from hf_selection.runtime.files import Claim, sweep, write_whole

logger = logging.getLogger(__name__)
SECONDS_KEPT = 30 * 24 * 3600  # for unused vectors, and for what an interrupted job left
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.EPERM, errno.ENOTDIR, errno.EEXIST)
_REMEDY = "Free some space there, or set HF_DATASETS_CACHE to a writable folder."

_job_claims: ContextVar[dict[Path, Claim] | None] = ContextVar("job_claims", default=None)
_scratch_claims: list[Claim] = []


def cache_folder() -> Path:
    return Path(datasets.config.HF_DATASETS_CACHE) / "hf_selection"


@contextlib.contextmanager
def job() -> Iterator[None]:
    """Work whose saved progress is deleted when it ends well, and left for a rerun otherwise.

    A job within a job is part of it, so that a rerun also finds the steps that had finished.
    """
    if _job_claims.get() is not None:
        yield
        return
    claims: dict[Path, Claim] = {}
    token = _job_claims.set(claims)
    try:
        yield
        for name, claim in claims.items():
            claim.delete()
            sweep(name.parent, name.name)  # an interrupted job may have had more processes than this one
    finally:
        _job_claims.reset(token)
        for claim in claims.values():
            claim.release()


def progress_folder(kind: str, key: str) -> Path:
    """A folder for the current job's progress, with whatever an interrupted job left under this key.

    Jobs that run at the same time get a folder each.

    Args:
        key: A digest of everything that decides the content.

    Raises:
        OSError: The cache cannot be written.
    """
    claims = _job_claims.get()
    assert claims is not None, "progress is saved only within a job"
    home = cache_folder() / kind
    name = home / key
    with explaining_errors():
        for number in itertools.count():
            if name in claims:
                break
            with contextlib.suppress(TimeoutError):
                claims[name] = Claim(home / f"{key}-{number}")
        claims[name].folder.mkdir(exist_ok=True)
    sweep(home, older_than=time.time() - SECONDS_KEPT)
    return claims[name].folder


class Progress:
    """Finished parts of a job, by name. Saving them is a convenience: the job goes on where the cache takes nothing."""

    def __init__(self, folder: Path | None = None, others: Sequence[Path] = ()) -> None:
        """Save to `folder`, and also look in the `others`."""
        self._folder = folder
        self._found = {file.name: file for place in [folder, *others] if place for file in place.glob("[!.]*")}
        self._is_writable = True

    @classmethod
    def in_cache(cls, kind: str, key: str) -> Progress:
        if not datasets.is_caching_enabled():
            return cls()
        try:
            folder = progress_folder(kind, key)
            return cls(folder, [other for other in folder.parent.glob(f"{key}-*") if other.is_dir()])
        except OSError as error:
            _warn_unsaved(error)
            return cls()

    def has(self, name: str) -> bool:
        return name in self._found

    def load(self, name: str) -> bytes | None:
        try:
            return self._found[name].read_bytes() if self.has(name) else None
        except FileNotFoundError:  # another job has finished with it
            return None

    def save(self, name: str, content: bytes | pa.Buffer) -> None:
        if self._folder is None or not self._is_writable:
            return
        try:
            write_whole(self._folder / name, content)
        except OSError as error:
            self._is_writable = False
            _warn_unsaved(error)


def _warn_unsaved(error: OSError) -> None:
    logger.warning("Progress cannot be saved, so an interrupted job would start over. %s", error)


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder for data. It is in the cache, as the system's own may be held in memory."""
    claim = _new_scratch()
    try:
        yield claim.folder
    finally:
        claim.delete()


def lasting_scratch_folder() -> Path:
    """A folder for data that is handed to the caller. It lasts until `clear_scratch`, or the end of the process."""
    _scratch_claims.append(_new_scratch())
    return _scratch_claims[-1].folder


@atexit.register
def clear_scratch() -> None:
    while _scratch_claims:
        _scratch_claims.pop().delete()


def _new_scratch() -> Claim:
    with explaining_errors():
        return Claim.new(cache_folder(), "scratch-")


@contextlib.contextmanager
def explaining_errors() -> Iterator[None]:
    """Name the remedy when the block fails to write to the cache."""
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        raise OSError(f"Cannot write to the cache {cache_folder()}: {error.strerror}. {_REMEDY}") from error
