"""Output folders: dataset repositories that are written whole or not at all, and never over someone else's files."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from datasets import Dataset, DatasetDict, load_dataset

from hf_selection.core import recipe
from hf_selection.core.columns import splits_of
from hf_selection.publishing import card, manifest
from hf_selection.publishing.manifest import Manifest
from hf_selection.publishing.parquet import check_splits, write_splits

REPORT = "report.html"
MODEL = "model"
_FOLDERS = {"default": "data", "removed": "removed"}
_OURS = (*_FOLDERS.values(), MODEL, REPORT, manifest.FILE, card.FILE)
_DRAFT = ".hf_selection-"


def read_manifest(folder: Path) -> Manifest:
    if not (folder / manifest.FILE).is_file():
        raise ValueError(f"{folder} has no {manifest.FILE}. Give a folder that `hf-selection curate` or `prune` wrote.")
    return Manifest.read(folder / manifest.FILE)


def existing_card(folder: Path) -> str | None:
    return (folder / card.FILE).read_text("utf-8") if (folder / card.FILE).exists() else None


def load_folder(folder: Path, config: str = "default") -> DatasetDict:
    """The result in an output folder, or the rows "removed" from it, with the recipe."""
    data = load_dataset(str(folder.resolve()), config)
    for split in data.values():
        recipe.record(split.info, *read_manifest(folder).steps)
    return data


def check_writable(folder: Path) -> None:
    """Refuse a folder that is neither new, empty, nor one of ours with the user's own files out of the way."""
    nearest = next(path for path in (folder, *folder.resolve().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise ValueError(f"Cannot write {folder}: {nearest} is not a writable folder. Choose another place.")
    if not folder.exists() or all(entry.name.startswith(".") for entry in folder.iterdir()):
        return
    if not (folder / manifest.FILE).exists():
        raise ValueError(f"{folder} holds files that hf_selection did not write. Choose a new or empty folder.")
    earlier = read_manifest(folder)
    if foreign := sorted(set(_files(folder)) - set(earlier.files)):
        raise ValueError(
            f"{folder / foreign[0]} was not written by hf_selection, and would be lost. "
            "Move it, or choose another folder."
        )
    card.render_card(earlier, existing_card(folder))


def write_dataset(draft: Path, facts: Manifest, data: Dataset | DatasetDict, removed: Dataset | None) -> None:
    splits = splits_of(data)
    if not len(splits["train"]):
        raise ValueError("The train split is empty, and an empty dataset cannot be loaded. Keep more rows.")
    check_splits(splits)
    configs = {"default": splits, "removed": {} if removed is None else {"train": removed}}
    places = {draft / _FOLDERS[config] / name: (config, name) for config in configs for name in configs[config]}
    written = write_splits({stem: configs[config][name] for stem, (config, name) in places.items()})
    for stem, files in written.items():
        config, name = places[stem]
        facts.data_files.setdefault(config, {})[name] = [file.relative_to(draft).as_posix() for file in files]


def write_description(draft: Path, facts: Manifest, earlier_card: str | None) -> None:
    """Write the card and the manifest, which lists all that the draft holds."""
    facts.files = sorted({*_files(draft), manifest.FILE, card.FILE})
    (draft / card.FILE).write_bytes(card.render_card(facts, earlier_card))
    (draft / manifest.FILE).write_bytes(facts.to_bytes())


@contextlib.contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """A folder to write into. If the block ends well, its content replaces what we wrote to `folder` before."""
    check_writable(folder)
    folder = folder.resolve()
    # Inside an existing folder, which may be a mount point or someone's working directory, and so cannot be renamed.
    home = folder if folder.exists() else folder.parent
    home.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=_DRAFT, dir=home))
    try:
        (draft := scratch / "new").mkdir()
        yield draft
        check_writable(folder)
        moves = [(draft, folder)]
        if folder.exists():
            moves = [(folder / name, scratch / name) for name in reversed(_OURS) if (folder / name).exists()]
            moves += [(draft / name, folder / name) for name in _OURS if (draft / name).exists()]
        _move_all(moves)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    begun = []
    try:
        for source, destination in moves:
            begun.append((source, destination))
            source.rename(destination)
    except BaseException:  # Ctrl-C too
        for source, destination in reversed(begun):
            if not source.exists():
                destination.rename(source)
        raise


def _files(folder: Path) -> Iterator[str]:
    """The files under the names that we write."""
    for name in _OURS:
        for path in (folder / name, *(folder / name).rglob("*")):
            if (path.is_file() or path.is_symlink()) and path.name != ".DS_Store":
                yield path.relative_to(folder).as_posix()
