"""DATA on the command line: a file, a folder of files named by split, a saved dataset or a Hub id."""

import codecs
import re
import shutil
import zlib
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from datasets import DatasetDict, Features
from datasets.table import MemoryMappedTable
from huggingface_hub import hf_hub_download, metadata_load
from huggingface_hub.errors import EntryNotFoundError

from hf_selection.core import processes, recipe
from hf_selection.core.columns import splits_of
from hf_selection.inputs.delimited import read_delimited
from hf_selection.inputs.lines import format_of, open_file
from hf_selection.inputs.names import find_column
from hf_selection.inputs.parts import joined_splits, stored
from hf_selection.inputs.records import read_records
from hf_selection.publishing import folder, manifest

_RECORDS = (".json", ".jsonl", ".ndjson")
_FORMATS = (*_RECORDS, ".parquet", ".csv", ".tsv", ".tab", ".txt")
_SPLIT_WORDS = {"train": "train|training", "validation": "validation|valid|val|dev|eval", "test": "test|testing"}


class Loaded(NamedTuple):
    data: DatasetDict  # with a "train" split that has rows
    name: str  # without any local path
    license: str | None


def load(
    source: str, wanted: Sequence[str], scratch: Path, encoding: str = "utf-8", config: str | None = None
) -> Loaded:
    """Read DATA. Files are converted into `scratch`, which must outlive the result. `wanted` helps to find a header."""
    path, license = Path(source), None
    if not path.exists():
        if format_of(path) in _FORMATS or not re.fullmatch(r"\w[\w.-]*/[\w.-]+", source):
            raise ValueError(f"{source} does not exist. Give a file, a folder, or a Hub id such as owner/name.")
        data, license = datasets.load_dataset(source, config, trust_remote_code=False), _license(source)
    elif (path / "dataset_dict.json").exists() or (path / "state.json").exists():
        data = datasets.load_from_disk(str(path.resolve()))
    elif (path / manifest.FILE).exists():
        data, license = folder.load_folder(path), folder.read_manifest(path).license
    else:
        data = _from_files(_files_by_split(path), wanted, scratch, encoding)
        license = _license(path / "README.md")
    splits = splits_of(data)
    splits = {"train": next(iter(splits.values()))} if len(splits) == 1 else splits
    if "train" not in splits:
        raise ValueError(
            f"{source} has the splits {', '.join(splits)}, but no 'train'. Name one so, or give its file alone."
        )
    if not len(splits["train"]):
        raise ValueError(f"{source} has no rows to train on.")
    license = license or splits["train"].info.license or None
    return Loaded(DatasetDict(splits).with_format(None), recipe.public_name(source), license)


def _license(card: str | Path) -> str | None:
    """The licence that a local card, or that of a Hub dataset, states."""
    try:
        file = card if isinstance(card, Path) else hf_hub_download(card, "README.md", repo_type="dataset")
        found = (metadata_load(file) or {}).get("license")
    except (EntryNotFoundError, OSError, ValueError, yaml.YAMLError):  # the card is no part of the data
        return None
    return ", ".join(found) if isinstance(found, list) else found


def _files_by_split(path: Path) -> dict[str, list[Path]]:
    if not path.is_dir():
        return {"train": [path]}
    files = [file for file in sorted(path.rglob("*")) if _is_data(file, path)]
    if not files:
        raise ValueError(f"{path} holds no data file. These are read: {', '.join(_FORMATS)}, also gzipped.")
    splits: dict[str, list[Path]] = {name: [] for name in [*_SPLIT_WORDS, ""]}
    for file in files:
        words = re.split(r"[^a-z]+", str(file.relative_to(path)).lower())
        named = [name for name, pattern in _SPLIT_WORDS.items() if any(re.fullmatch(pattern, word) for word in words)]
        if len(named) > 1:
            raise ValueError(f"{file} could belong to {' or '.join(named)}. Rename it after one split.")
        splits[named[0] if named else ""].append(file)
    if splits[""] and len(splits[""]) < len(files):
        raise ValueError(
            f"{splits[''][0]} is not named after a split. Put train, validation or test in its name, or move it away."
        )
    return {name or "train": files for name, files in splits.items() if files}


def _is_data(file: Path, root: Path) -> bool:
    return (
        file.is_file()
        and format_of(file) in _FORMATS
        and not re.match(r"(?i)readme|licen[cs]e|dataset_info", file.name)
        and not any(part.startswith((".", "__")) for part in file.relative_to(root).parts)
        and not any((parent / manifest.FILE).exists() for parent in file.parents if parent.is_relative_to(root))
    )


def _from_files(files: dict[str, list[Path]], wanted: Sequence[str], scratch: Path, encoding: str) -> DatasetDict:
    """Convert batch by batch into Arrow files, each column under the name that it first had."""
    parts: dict[str, list[MemoryMappedTable]] = {split: [] for split in files}
    names: list[str] = []
    with processes.progress_bar("Reading") as progress:
        for split, paths in files.items():
            for table in chain.from_iterable(_read(path, wanted, encoding, scratch) for path in paths):
                known = [name for name in names if name not in table.column_names]
                renamed = [find_column(known, name, strict=False) or name for name in table.column_names]
                names += [name for name in renamed if name not in names]
                table = table.rename_columns(renamed).replace_schema_metadata(table.schema.metadata)
                parts[split].append(stored(table, scratch / f"{split}-{len(parts[split])}.arrow"))
                progress.update(len(table))
    return joined_splits(parts, scratch.name)


def _read(file: Path, wanted: Sequence[str], encoding: str, scratch: Path) -> Iterator[pa.Table]:
    kind = format_of(file)
    if kind in (".xlsx", ".xls", ".ods"):
        raise ValueError(f"{file} is a spreadsheet. Save it as CSV in UTF-8.")
    try:
        if kind == ".parquet":
            yield from _read_parquet(file, scratch)
        else:
            yield from read_records(file, encoding) if kind in _RECORDS else read_delimited(file, wanted, encoding)
    except UnicodeError as error:
        remedy = "Give its encoding, such as --encoding utf-16 or --encoding cp1252, or save it as UTF-8."
        raise ValueError(f"{file} is not in the encoding {codecs.lookup(encoding).name} ({error}). {remedy}") from None
    except (EOFError, zlib.error, pa.ArrowInvalid, OSError) as error:
        raise ValueError(f"Could not read {file}, which may be damaged or cut short: {error}") from None


def _read_parquet(file: Path, scratch: Path) -> Iterator[pa.Table]:
    if file.suffix.lower() != ".parquet":  # Parquet is read from its end, which a compressed stream cannot do
        with open_file(file) as packed, (file := scratch / "unpacked.parquet").open("wb") as unpacked:
            shutil.copyfileobj(packed, unpacked)
    with pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False) as parquet:
        schema = Features.from_arrow_schema(parquet.schema_arrow).arrow_schema
        yield schema.empty_table()
        for batch in parquet.iter_batches(4096):
            yield pa.Table.from_batches([batch]).cast(schema)
