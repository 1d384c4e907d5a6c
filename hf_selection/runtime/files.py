"""Writing a file whole or not at all, and folders that belong to one live process."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import xxhash
from filelock import FileLock, Timeout

_LOCK = ".lock"


@contextlib.contextmanager
def replacing(file: Path) -> Iterator[Path]:
    """A path to write to, which then replaces `file`. Neither a kill, a full disk nor a rival leaves half a file."""
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f".{file.name}.{secrets.token_hex(4)}")
    try:
        yield draft
        os.replace(draft, file)
    finally:
        draft.unlink(missing_ok=True)


def write_whole(file: Path, content: bytes | pa.Buffer) -> None:
    with replacing(file) as draft:
        draft.write_bytes(content)


def file_digest(file: Path) -> str:
    with file.open("rb") as stream:
        digest = xxhash.xxh3_64()
        while block := stream.read(1 << 20):
            digest.update(block)
        return digest.hexdigest()


class Claim:
    """A folder that this process is using. The system ends the claim when the process dies, however it dies."""

    def __init__(self, folder: Path) -> None:
        """Claim a folder, which need not exist yet.

        Raises:
            TimeoutError: It is claimed already.
        """
        self.folder = folder
        folder.parent.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(f"{folder}{_LOCK}", thread_local=False)
        self._lock.acquire(blocking=False)
        self._owner = os.getpid()

    @classmethod
    def new(cls, home: Path, prefix: str) -> Claim:
        """Make a new folder in `home`, after deleting those with this prefix that a killed process left there."""
        sweep(home, prefix)
        claim = cls(home / f"{prefix}{secrets.token_hex(8)}")
        claim.folder.mkdir()
        return claim

    def release(self) -> None:
        """End the claim, and leave the folder."""
        self._lock.release()

    def delete(self) -> None:
        """Delete the folder. A file that is still mapped cannot be deleted on Windows, and waits for the next sweep."""
        if os.getpid() != self._owner:  # a forked worker that exits
            return
        shutil.rmtree(self.folder, ignore_errors=True)
        self.release()
        with contextlib.suppress(OSError):
            os.unlink(self._lock.lock_file)


def sweep(home: Path, prefix: str = "", *, older_than: float = float("inf")) -> None:
    """Delete the folders in `home` that no live process claims, and that were last changed before this time."""
    for name in {path.name.removesuffix(_LOCK) for path in home.glob(f"{prefix}*")}:
        folder = home / name
        with contextlib.suppress(Timeout, OSError):
            if not folder.exists() or folder.stat().st_mtime < older_than:
                Claim(folder).delete()
