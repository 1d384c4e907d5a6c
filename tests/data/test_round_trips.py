"""What pandas and our own writers write, our readers read back unchanged."""

import json
import math
import tempfile
from pathlib import Path

import pandas as pd
import pytest
from datasets import load_dataset
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import hf_selection as hfs
from hf_selection.data.readers.files import read_files
from hf_selection.data.readers.options import ReadOptions
from hf_selection.publishing.folder import load_folder

PIECES = [
    '"',
    "'",
    ",",
    ";",
    "|",
    "\t",
    "\n",
    "\r\n",
    " ",
    "\\",
    "#",
    "NA",
    "007",
    "1.50",
    "2024-01-02",
    "é",
    "字",
    "😀",
]
CELL = st.lists(st.sampled_from(PIECES), min_size=1, max_size=5).map("".join)
TABLE = st.lists(st.fixed_dictionaries({"title": CELL.map("a".__add__), "abstract": CELL | st.none()}), min_size=1)
WRITERS = {
    "a.csv": lambda frame, file: frame.to_csv(file, index=False),
    "a.csv.gz": lambda frame, file: frame.to_csv(file, index=False, sep=";", quoting=1),
    "a.tsv": lambda frame, file: frame.to_csv(file, index=False, sep="\t"),
    "a.parquet": lambda frame, file: frame.to_parquet(file),
    "a.jsonl": lambda frame, file: frame.to_json(file, orient="records", lines=True),
    **{
        f"{orient}.json": lambda frame, file, orient=orient: frame.to_json(file, orient=orient, indent=1)
        for orient in ("records", "columns", "index", "split")
    },
    "table.json": lambda frame, file: frame.to_json(file, orient="table", index=False),
}
SCALAR = st.sampled_from([None, True, 0, 1, 1.5, math.inf, 2**53 + 1, "", "1", "Ann Lee", "2024-01-02"])
VALUE = st.recursive(SCALAR, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner))


def read(file):
    return read_files(file, ReadOptions(["abstract", "title"]), file.parent).splits["train"]


def typed(value):
    """True is not 1, though 1 and 1.0 are the same number in JSON."""
    if isinstance(value, list):
        return [typed(item) for item in value]
    return {key: typed(item) for key, item in value.items()} if isinstance(value, dict) else (value, value is True)


@pytest.mark.parametrize("name", WRITERS)
@given(TABLE)
@settings(max_examples=60)
def test_what_pandas_writes(name, rows):
    with tempfile.TemporaryDirectory() as folder:
        WRITERS[name](pd.DataFrame(rows, dtype=object), Path(folder, name))
        # A cell with a tab and a line break can make lines that are each a row between stray quotes.
        tabs = [line.count("\t") for line in Path(folder, name).read_text().splitlines()] if name == "a.tsv" else []
        assume(set(tabs) != {1} or len(tabs) == 1 + len(rows))
        assert list(read(Path(folder, name))) == rows


@pytest.mark.parametrize("batch", [1, 1000])
@given(st.lists(VALUE, min_size=1, max_size=3))
def test_any_json_value(batch, values):
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr("hf_selection.data.readers.records._BATCH_CHARACTERS", batch)
        patch.setattr("hf_selection.data.readers.records._WINDOW", batch)
        file = Path(folder, "a.json")
        file.write_text(json.dumps([{"title": "a", "abstract": "a", "value": value} for value in values]))
        assert typed(read(file)["value"][:]) == typed(values)


def test_what_we_write(tmp_path):
    deep = "end"
    for _ in range(70):
        deep = {"in": deep}
    values = {"authors": [["Ann Lee", "Bo Xu"], "Cy Wu"], "flags": [{"a": True}, {"a": 1.5}], "x": [math.inf, 1.0]}
    values |= {"deep": [deep, None], "title": ["007", "NA"], "abstract": ["007", "NA"]}
    (tmp_path / "a.jsonl").write_text("\n".join(json.dumps(dict(zip(values, row))) for row in zip(*values.values())))
    hfs.curate(tmp_path / "a.jsonl").save(tmp_path / "out")
    (shard,) = tmp_path.glob("out/data/*")
    for rows in (load_dataset(str(tmp_path / "out"))["train"], load_folder(tmp_path / "out")["train"], read(shard)):
        assert typed({name: rows[name][:] for name in values}) == typed(values)
