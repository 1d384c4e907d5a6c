"""What a job takes as its data: a dataset, a file, a folder, a saved dataset, an earlier result or a Hub id."""

import contextlib
import re
from dataclasses import dataclass, field
from pathlib import Path

import datasets
import yaml
from datasets import Dataset, DatasetDict
from huggingface_hub import hf_hub_download, metadata_load
from huggingface_hub.errors import EntryNotFoundError

from hf_selection.data.classes import with_same_classes
from hf_selection.data.fields import find_column, require_columns
from hf_selection.data.readers.files import FORMATS, read_files
from hf_selection.data.readers.options import ReadOptions
from hf_selection.data.readers.streams import format_of
from hf_selection.data.splits import dataset_dict, splits_of, train_split
from hf_selection.data.stored import public_name
from hf_selection.publishing import folder
from hf_selection.publishing.findings import Finding
from hf_selection.publishing.parquet import check_splits
from hf_selection.runtime import cache

type DataSource = Dataset | DatasetDict | str | Path
_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")


@dataclass(frozen=True)
class Loaded:
    """The data of a job, with what is known of its origin.

    Attributes:
        data: With a train split that has rows.
        name: Of the file or repository, without any local path.
        path: The file or folder, if the data came from one.
    """

    data: Dataset | DatasetDict
    name: str | None = None
    license: str | None = None
    path: Path | None = None
    findings: list[Finding] = field(default_factory=list)
    files_read: int = 0

    @property
    def train(self) -> Dataset:
        return train_split(self.data)

    def column(self, name: str, argument: str) -> str:
        """The train split's own spelling of a column that the user gave as `argument`."""
        found = find_column(self.train.column_names, name) or name
        require_columns(self.train.data.schema, [found], f"Name the right one with `{argument}=`.")
        return found


def load(source: DataSource, options: ReadOptions, config: str | None = None) -> Loaded:
    """Read the data, unless it is a dataset already.

    Args:
        config: Of a Hub dataset.

    Raises:
        ValueError: There is no such data, it cannot be read, or it has no rows to train on.
    """
    if not isinstance(source, str | Path):
        if not len(train_split(source)):
            raise ValueError("The dataset has no rows to train on.")
        return Loaded(source)
    path = Path(source)
    findings = []
    files_read = 0
    if not path.exists():
        if format_of(path) in FORMATS or isinstance(source, Path) or not _HUB_ID.fullmatch(source):
            raise ValueError(f"{source} does not exist. Give a file, a folder, or a Hub id such as owner/name.")
        data = datasets.load_dataset(source, config)
        assert isinstance(data, DatasetDict)
        splits = splits_of(data)
        license = _license_on_the_hub(source)
    elif (path / "dataset_dict.json").exists() or (path / "state.json").exists():
        splits = splits_of(datasets.load_from_disk(str(path.resolve())))
        license = None
    elif path.is_dir() and folder.is_output_folder(path):
        splits = splits_of(folder.load_folder(path))
        license = folder.read_manifest(path).license
    else:
        scratch = cache.lasting_scratch_folder()
        with cache.explaining_errors():
            files = read_files(path, options, scratch)
        splits = files.splits
        license = _license_in(path / "README.md")
        findings = _left_out(files.left_out)
        files_read = files.count
    splits = _with_train_split(splits, source)
    license = license or splits["train"].info.license or None
    data = dataset_dict(splits).with_format(None)
    return Loaded(data, public_name(source), license, path.resolve() if path.exists() else None, findings, files_read)


def _with_train_split(splits: dict[str, Dataset], source: str | Path) -> dict[str, Dataset]:
    if len(splits) == 1:
        splits = {"train": next(iter(splits.values()))}
    if "train" not in splits:
        raise ValueError(
            f"{source} has the splits {', '.join(splits)}, but no 'train'. Name one so, or give its file alone."
        )
    if not len(splits["train"]):
        raise ValueError(f"{source} has no rows to train on.")
    splits = with_same_classes(splits)
    check_splits(splits)
    return splits


def _left_out(reasons: dict[str, str]) -> list[Finding]:
    if not reasons:
        return []
    details = [f"{name}: {reason}" for name, reason in reasons.items()]
    return [Finding("left_out", len(reasons), "These were left out:", details)]


def _license_on_the_hub(repo_id: str) -> str | None:
    with contextlib.suppress(EntryNotFoundError, OSError):  # the card is no part of the data
        return _license_in(Path(hf_hub_download(repo_id, "README.md", repo_type="dataset")))
    return None


def _license_in(card: Path) -> str | None:
    try:
        stated = (metadata_load(card) or {}).get("license")
    except OSError, ValueError, yaml.YAMLError:
        return None
    return ", ".join(stated) if isinstance(stated, list) else stated
