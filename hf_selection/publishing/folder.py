"""Output folders: dataset repositories that are replaced whole or not at all, and never over someone else's files.

A result is written to a hidden draft inside the folder. Renaming that draft commits it. Its files then move into place
in an order in which the folder loads at every moment: new data files have new names, and one rename of the card
switches to them. If a kill cuts that short, whatever opens the folder next finishes it.
"""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from datasets import Dataset, DatasetDict, load_dataset
from filelock import FileLock

from hf_selection.data import recipe
from hf_selection.data.defaults import MANIFEST_FILE
from hf_selection.data.splits import splits_of
from hf_selection.publishing import card
from hf_selection.publishing.manifest import Manifest
from hf_selection.publishing.parquet import check_splits, write_splits
from hf_selection.runtime.files import Claim

REPORT = "report.html"
MODEL = "model"
DATA_FOLDERS = {"default": "data", "removed": "removed"}
_OURS = (*DATA_FOLDERS.values(), MODEL, REPORT, MANIFEST_FILE, card.FILE)
_DRAFT = ".hf_selection-draft-"
_COMMITTED = ".hf_selection-committed"


def is_output_folder(folder: Path) -> bool:
    _finish_interrupted(folder)
    return (folder / MANIFEST_FILE).is_file()


def read_manifest(folder: Path) -> Manifest:
    if not is_output_folder(folder):
        raise ValueError(f"{folder} has no {MANIFEST_FILE}. Give a folder that audit, curate or prune wrote.")
    return Manifest.read(folder / MANIFEST_FILE)


def existing_card(folder: Path) -> str | None:
    return (folder / card.FILE).read_text("utf-8") if (folder / card.FILE).exists() else None


def existing_manifest(folder: Path) -> Manifest | None:
    return Manifest.read(folder / MANIFEST_FILE) if (folder / MANIFEST_FILE).exists() else None


def load_folder(folder: Path, config: str = "default") -> DatasetDict:
    """The result in an output folder, or the rows "removed" from it, with the recipe."""
    steps = read_manifest(folder).steps
    data = load_dataset(str(folder.resolve()), config)
    assert isinstance(data, DatasetDict)
    for split in data.values():
        recipe.record(split.info, steps)
    return data


def check_writable(folder: Path) -> None:
    """Refuse a folder that is neither new, empty, nor one of ours with the user's own files out of the way."""
    nearest = next(path for path in (folder, *folder.resolve().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise ValueError(f"Cannot write {folder}: {nearest} is not a writable folder. Choose another place.")
    if not is_output_folder(folder):
        if folder.exists() and not all(entry.name.startswith(".") for entry in folder.iterdir()):
            raise ValueError(f"{folder} holds files that hf_selection did not write. Choose a new or empty folder.")
        return
    earlier = read_manifest(folder)
    foreign = sorted(set(_files(folder)) - set(earlier.files))
    if foreign:
        raise ValueError(
            f"{folder / foreign[0]} was not written by hf_selection, and would be lost. "
            "Move it, or choose another folder."
        )
    card.render_card(earlier, existing_card(folder))


def write_dataset(draft: Path, manifest: Manifest, data: Dataset | DatasetDict, removed: Dataset | None) -> None:
    """Write both configs, and list their files in the manifest."""
    splits = splits_of(data)
    if not len(splits["train"]):
        raise ValueError("The train split is empty, and an empty dataset cannot be loaded. Keep more rows.")
    check_splits(splits)
    configs = {"default": splits, "removed": {} if removed is None else {"train": removed}}
    places = {draft / DATA_FOLDERS[config] / name: (config, name) for config in configs for name in configs[config]}
    written = write_splits({stem: configs[config][name] for stem, (config, name) in places.items()})
    for stem, files in written.items():
        config, name = places[stem]
        manifest.data_files.setdefault(config, {})[name] = [file.relative_to(draft).as_posix() for file in files]


def write_manifest(draft: Path, manifest: Manifest) -> None:
    """Write the manifest, and let it list all that the draft holds too."""
    manifest.files = sorted({*manifest.files, *_files(draft), MANIFEST_FILE, card.FILE})
    (draft / MANIFEST_FILE).write_bytes(manifest.to_bytes())


@contextlib.contextmanager
def drafting(folder: Path, manifest: Manifest) -> Iterator[Path]:
    """A folder to write into. If the block ends well, `folder` then holds the manifest, its card, and the files.

    Of what we wrote there before, only the files stay that `manifest.files` lists.
    """
    check_writable(folder)
    is_new = not folder.exists()
    claim = Claim.new(folder, _DRAFT)
    try:
        yield claim.folder
        write_manifest(claim.folder, manifest)
        _write_card(claim.folder, folder)
        check_writable(folder)
        with _moving_files(folder):
            claim.folder.rename(folder / _COMMITTED)
            _move_into_place(folder)
    except KeyboardInterrupt:
        _finish_interrupted(folder)
        raise
    finally:
        claim.delete()
        if is_new and not any(folder.iterdir()):
            folder.rmdir()


def _write_card(draft: Path, folder: Path) -> None:
    text = card.render_card(Manifest.read(draft / MANIFEST_FILE), existing_card(folder), existing_manifest(folder))
    (draft / card.FILE).write_bytes(text)


def _finish_interrupted(folder: Path) -> None:
    committed = folder / _COMMITTED
    if not committed.exists():
        return
    with _moving_files(folder):
        if (committed / card.FILE).exists():  # the user may have edited the card since
            _write_card(committed, folder)
        _move_into_place(folder)


@contextlib.contextmanager
def _moving_files(folder: Path) -> Iterator[None]:
    lock = folder / f"{_COMMITTED}.lock"
    try:
        with FileLock(lock):
            yield
    finally:
        with contextlib.suppress(OSError):
            lock.unlink()


def _move_into_place(folder: Path) -> None:
    """Each step can be taken again, wherever an earlier attempt stopped."""
    committed = folder / _COMMITTED
    new = existing_manifest(committed)
    if new is not None:
        if (committed / MODEL).exists():  # as a whole, so that it is never a mixture of two models
            _move(folder / MODEL, committed / "earlier model")
            _move(committed / MODEL, folder / MODEL)
        for name in sorted(set(new.files) - {MANIFEST_FILE}, key=lambda name: name == card.FILE):
            _move(committed / name, folder / name)
        _delete_obsolete(folder, new)
        _move(committed / MANIFEST_FILE, folder / MANIFEST_FILE)
    shutil.rmtree(committed, ignore_errors=True)


def _move(source: Path, destination: Path) -> None:
    if source.exists():
        destination.parent.mkdir(exist_ok=True)
        source.replace(destination)


def _delete_obsolete(folder: Path, new: Manifest) -> None:
    earlier = existing_manifest(folder)
    obsolete = set(earlier.files if earlier else []) - set(new.files)
    for name in obsolete & set(_files(folder)):
        (folder / name).unlink()
    for name in (*DATA_FOLDERS.values(), MODEL):
        with contextlib.suppress(OSError):
            (folder / name).rmdir()  # if it is empty


def _files(folder: Path) -> Iterator[str]:
    """The files under the names that we write."""
    for name in _OURS:
        for path in (folder / name, *(folder / name).rglob("*")):
            if (path.is_file() or path.is_symlink()) and path.name != ".DS_Store":
                yield path.relative_to(folder).as_posix()
