"""Reading a file, a folder or an archive into splits. Every file in it is read, or is named as left out."""

import codecs
import lzma
import re
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from datasets import Dataset, Features
from datasets.table import MemoryMappedTable
from python_calamine import CalamineError

from hf_selection.data.arguments import quoted
from hf_selection.data.progress import progress_bar
from hf_selection.data.readers import folders, spreadsheets
from hf_selection.data.readers.delimited import delimited_readings
from hf_selection.data.readers.options import InputError, NotData, Reading, ReadOptions
from hf_selection.data.readers.parts import Parts
from hf_selection.data.readers.records import read_json, read_ris
from hf_selection.data.readers.streams import format_of, is_compressed, open_bytes

_DELIMITED = (".csv", ".tsv", ".tab", ".txt")
_JSON = (".json", ".jsonl", ".ndjson")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_ARCHIVES = (".zip", ".tar", ".tgz")
FORMATS = (*_DELIMITED, *_JSON, ".parquet", ".ris", *_WORKBOOKS, *_ARCHIVES)
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError, pa.ArrowInvalid, CalamineError)
_DESCRIPTIONS = re.compile(r"(?i)(readme|licen[cs]e)(\.(md|txt|rst))?")
_PARQUET_ROWS_AT_ONCE = 4096


@dataclass
class Files:
    """What was read.

    Attributes:
        left_out: For each file that was not read, why.
    """

    splits: dict[str, Dataset] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    count: int = 0  # of the files and sheets that were read


@dataclass(frozen=True)
class _Source:
    """A file, or a sheet of one.

    Attributes:
        name: Its path within what the user named.
        readings: Gives the ways to read it, of which the first that works is taken.
    """

    name: str
    file: Path
    readings: Callable[[], list[Reading]]


def read_files(path: Path, options: ReadOptions, scratch: Path) -> Files:
    """Convert batch by batch into Arrow files in `scratch`, which must outlive the result.

    Raises:
        ValueError: No file has the wanted columns, one is broken, or the names of the files leave their splits open.
    """
    parts = Parts(scratch, options)
    data: dict[str, list[MemoryMappedTable]] = {}
    refusals: dict[str, NotData] = {}
    with progress_bar("Reading") as progress:

        def store(table: pa.Table, source: _Source) -> MemoryMappedTable:
            for column, value in folders.partition_values(source.name).items():
                if column not in table.column_names:
                    table = table.append_column(column, pa.repeat(pa.scalar(value, pa.string()), len(table)))
            progress.update(len(table))
            return parts.store(table)

        for source in _sources(path, "", options, scratch):
            try:
                data[source.name] = _read(source, options, partial(store, source=source))
            except NotData as refusal:
                refusals[source.name] = refusal
    if not data:
        raise _nothing_to_read(path, refusals)
    count = len(data)
    if not options.needs_all:
        likeliest = max(data, key=lambda name: (len(options.found_among(data[name][0].column_names)), len(data[name])))
        data = {likeliest: data[likeliest]}
    by_split: dict[str, list[MemoryMappedTable]] = {}
    for name, split in sorted(zip(data, folders.splits_by_name(list(data))), key=lambda pair: pair[1] != "train"):
        by_split.setdefault(split, []).extend(data[name])
    return Files(parts.joined(by_split), {name: refusal.reason for name, refusal in refusals.items()}, count)


def _sources(path: Path, name: str, options: ReadOptions, scratch: Path) -> Iterator[_Source]:
    kind = format_of(path)
    inside = f"{name}/" if name else ""
    if path.is_dir():
        for file in folders.files_in(path):
            file_name = inside + file.relative_to(path).as_posix()
            if file.is_dir():
                yield _Source(file_name, file, partial(_refuse, "it is an output folder, or was read by another path"))
            elif _DESCRIPTIONS.fullmatch(file.name):
                yield _Source(file_name, file, partial(_refuse, "it is a description"))
            elif format_of(file) not in FORMATS:
                yield _Source(file_name, file, partial(_refuse, "files of its kind are not read"))
            else:
                yield from _sources(file, file_name, options, scratch)
    elif kind in _ARCHIVES:
        yield from _sources(_unpacked(path, scratch), name, options, scratch)
    elif kind in _WORKBOOKS:
        with _naming_the_cause(path, options):
            workbook = _decompressed(path, scratch)
            sheets = spreadsheets.sheet_names(workbook)
        for sheet in sheets:
            reading = partial(spreadsheets.read_sheet, workbook, sheet, options)
            yield _Source(inside + sheet if len(sheets) > 1 else name, path, partial(list, [reading]))
    else:
        yield _Source(name, path, partial(_readings, path, options, scratch))


def _refuse(reason: str) -> list[Reading]:
    raise NotData("", reason)


def _readings(file: Path, options: ReadOptions, scratch: Path) -> list[Reading]:
    kind = format_of(file)
    if kind == ".parquet":
        return [partial(_read_parquet, _decompressed(file, scratch))]
    if kind == ".ris" or kind in _JSON:
        return [partial(read_ris if kind == ".ris" else read_json, file, options)]
    return delimited_readings(file, options)


def _read(
    source: _Source, options: ReadOptions, store: Callable[[pa.Table], MemoryMappedTable]
) -> list[MemoryMappedTable]:
    errors = []
    with _naming_the_cause(source.file, options):
        for reading in source.readings():
            try:
                stored = [store(table) for table in reading()]
            except InputError as error:
                errors.append(error)
                continue
            _require_wanted_columns(stored, source, options)
            return stored
    raise errors[0]


def _require_wanted_columns(stored: list[MemoryMappedTable], source: _Source, options: ReadOptions) -> None:
    names = list(dict.fromkeys(name for part in stored for name in part.column_names))
    found = options.found_among(names)
    if not options.needs_all and not found:
        message = f"No column in {source.file} has a usual name. The columns are: {quoted(names)}. Say which to use."
        raise NotData(message, "it has no column with a usual name")
    for name in options.wanted if options.needs_all else []:
        if name not in found:
            how = f", with {options.named_by}" if options.named_by else ""
            remedy = f"Say which of those in {source.file} to use{how}."
            message = f"No column {name!r}. The columns are: {quoted(names)}. {remedy}"
            raise NotData(message, f"it has no column {name!r}")


def _nothing_to_read(path: Path, refusals: dict[str, NotData]) -> ValueError:
    """The first file that could have been data says best what is wrong."""
    explained = [refusal for refusal in refusals.values() if str(refusal)]
    if not explained:
        return ValueError(f"{path} holds no data file. These are read, also compressed: {', '.join(FORMATS)}.")
    others = f" Nor has any other file in {path} all the columns." if len(explained) > 1 else ""
    return ValueError(f"{explained[0]}{others}")


@contextmanager
def _naming_the_cause(file: Path, options: ReadOptions) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise ValueError(
            f"{file} is not in the encoding {codecs.lookup(options.encoding).name} ({error}). "
            "Give its encoding, such as `encoding='utf-16'` or `encoding='cp1252'`, or save it as UTF-8."
        ) from None
    except (*_DAMAGE, OSError) as error:
        if getattr(error, "errno", None) is not None:  # the system's own, such as a full disk
            raise
        raise ValueError(f"Could not read {file}, which may be damaged or cut short: {error}") from None


def _unpacked(archive: Path, scratch: Path) -> Path:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    with _naming_the_cause(archive, ReadOptions()):
        if format_of(archive) == ".zip":
            with zipfile.ZipFile(_decompressed(archive, scratch)) as members:
                if any(member.flag_bits & 1 for member in members.infolist()):
                    raise ValueError(f"{archive} needs a password. Unpack it first.")
                members.extractall(folder)
        else:
            with open_bytes(archive) as stream, tarfile.open(fileobj=stream, mode="r|*") as entries:
                entries.extractall(folder, filter="data")
    return folder


def _decompressed(file: Path, scratch: Path) -> Path:
    """For formats that are read from their end, which a compressed stream cannot do."""
    if not is_compressed(file):
        return file
    copy = Path(tempfile.mkdtemp(dir=scratch), file.stem)
    with open_bytes(file) as packed, copy.open("wb") as unpacked:
        shutil.copyfileobj(packed, unpacked)
    return copy


def _read_parquet(file: Path) -> Iterator[pa.Table]:
    with pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False) as parquet:
        schema = Features.from_arrow_schema(parquet.schema_arrow).arrow_schema
        yield schema.empty_table()
        for batch in parquet.iter_batches(_PARQUET_ROWS_AT_ONCE):
            yield pa.Table.from_batches([batch]).cast(schema)
