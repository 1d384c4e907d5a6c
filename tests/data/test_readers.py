import gzip
import json
import lzma
from pathlib import Path

import pyarrow as pa
import pytest
import tiny
from datasets import ClassLabel, DatasetDict, load_dataset

from hf_selection.data.readers.options import ReadOptions
from hf_selection.pipelines.sources import load as load_data

INPUTS = Path(__file__).parents[1] / "inputs"


def load(path, wanted=("abstract", "title"), **options):
    return load_data(str(path), ReadOptions(wanted, **options))


@pytest.fixture
def read(tmp_path_factory):
    def run(name, content):
        folder = tmp_path_factory.mktemp("input")
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load(folder / name).data["train"][:]

    return run


@pytest.mark.parametrize(
    "arguments",
    [
        "clean.csv",
        "bom_capitals_placeholder.csv",
        "semicolons_lines_above_header.csv",
        "tabs_unquoted.txt --source AB --target TI",
        "sentence_lists.jsonl",
        "utf16.tsv --encoding utf-16",
    ],
)
def test_files_as_people_save_them(tmp_path, command, arguments):
    name, *options = arguments.split()
    command("curate", INPUTS / name, "--out", tmp_path / "out", *options)
    kept, removed = (load_dataset(str(tmp_path / "out"), config, split="train") for config in ("default", "removed"))
    title = kept.column_names[1]
    assert kept["id"][:] == ["2412.10000", "2412.10010", "2501.00420", "2501.00500"]
    assert (kept[title][1], kept["rouge_recall"][:]) == ("None", [1] * 4)
    assert (removed["id"][:], removed[title][0]) == (["0704.00001", "2501.00600"], 'A "Quiet" Revolution')
    assert removed["reason"][:] == ["rouge_recall under 0.8", "no AB" if "AB" in options else "no abstract"]


@pytest.mark.parametrize(
    ("name", "message"),
    [("utf16.tsv", "--encoding utf-16"), ("no_abstract_column.csv", "'abstract'. The columns are: 'id', 'title'")],
)
def test_files_that_get_a_message(tmp_path, command, name, message):
    assert message in command("curate", INPUTS / name, "--out", tmp_path / "out", fails=True)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'title,abstract\r007,"x, y"\rNA,2024-01-02\r'),
        ("a.csv", 'sep=|\n\n title | abstract \n007|x, y\nNA|2024-01-02'),
        ("a.csv", 'title,abstract\n007,"x, y",\ntitle,abstract\nNA,2024-01-02,,\n\n'),
        ("a.csv", 'title, abstract, \n007, "x, y", \nNA, 2024-01-02, \n'),
        ("a.tsv", 'title\tabstract\n"007"\t"x, y"\nNA\t2024-01-02\n'),
        ("a.csv.gz", gzip.compress(b'title,abstract\n007,"x, y"\nNA,2024-01-02\n', mtime=0)),
        ("a.json", '\ufeff[\n{"title": "007",\n"abstract": "x, y"},\n{"abstract": "2024-01-02", "title": "NA"}]'),
        ("a.json", '{"title": "007", "abstract": ["x,", "y"]}\n\n{"title": "NA", "abstract": "2024-01-02"}'),
    ],
)  # fmt: skip
def test_cells_stay_as_typed(read, name, content):
    assert read(name, content) == {"title": ["007", "NA"], "abstract": ["x, y", "2024-01-02"]}


@pytest.mark.parametrize(
    ("lines", "titles"),
    [
        ('"Quiet" please\tx\n"Loud"\ty\n', ['"Quiet" please', '"Loud"']),
        ('"Open\tx\nShut"\ty\n', ['"Open', 'Shut"']),
        ('"Say ""hi"""\tx\n"Two\nlines"\ty\n', ['Say "hi"', "Two\nlines"]),
    ],
)
def test_quotes_between_tabs(read, lines, titles):
    assert read("a.tsv", "title\tabstract\n" + lines)["title"] == titles


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", 'note\ntitle,abstract\n"a\nb",c\nd,e,f\n', "line 5: 3 cells, but the header has 2"),
        ("a.csv", "title,abstract\na,b\nc\n", "line 3: 1 cells"),
        ("a.csv", 'title,abstract\na,b\nc,"never closed\ne,f\n', "line 3: broken quoting"),
        ("a.csv", "title,abstract,title\n", "line 1: two columns"),
        ("a.csv", "title,abstract\n", "no rows"),
        ("a.csv", "", "is empty"),
        ("a.csv", "title,abstract\né,b\n".encode("cp1252"), "encoding='utf-16'"),
        ("a.csv", "title,abstract\na,b\n".encode("utf-16-le"), "encoding='utf-16'"),
        ("a.csv.gz", gzip.compress(b"title,abstract\n" + b"a,b\n" * 99, mtime=0)[:-9], "cut short"),
        ("a.jsonl", '{"title": "a"}\n{"title": \n', "line 2: not valid JSON"),
        ("a.jsonl", '{"title": "a"}\n3\n', "line 2: Each row"),
        ("a.jsonl", '{"title": "\\ud83d"}\n', "line 1: not valid JSON"),
        ("a.json", '[\n{"title": "a"},\n{"title" "b"},\n{}]', "line 3: not valid JSON"),
        ("a.xlsx", "", "damaged"),
        ("a.zip", "PK and no more", "damaged"),
        ("a.csv.xz", "no xz", "damaged"),
        ("a.csv.xz", lzma.compress(b"title,abstract\n" + b"a,b\n" * 99)[:-9], "cut short"),
        ("a.json", '[{"title": "a", "abstract": "b"}', "not valid JSON"),
        ("a.json", '{"title": ["a"], "abstract": ["b", "c"]}', "lengths differ"),
        ("a.jsonl", '{"title": "a", "abstract": ' + "[" * 10**6 + "]" * 10**6 + "}", "nested too deeply"),
        ("a.ris", "TY  - JOUR\nTI  - a\nAB  - b\n", "begins 1 records and ends 0"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_broken_files_are_reported_with_their_line(read, name, content, message):
    with pytest.raises(ValueError, match=message):
        read(name, content)


def test_a_book_is_read_and_a_cell_past_the_limit_is_refused(read):
    assert len(read("a.csv", "title,abstract\na," + "x" * 4_000_000)["abstract"][0]) == 4_000_000
    for cell in ("x" * 33_000_000, '"' + ("x" * 999_999 + "\n") * 33):
        with pytest.raises(ValueError, match=r"line 2: .* limit of 32,000,000"):
            read("a.csv", "title,abstract\na," + cell)


def test_batches_that_differ_in_columns_and_types(read, monkeypatch):
    monkeypatch.setattr("hf_selection.data.readers.records._BATCH_CHARACTERS", 1)
    rows = [
        {"id": 1, "title": None, "abstract": 1984, "n": 1},
        {"id": "b", "title": "t", "abstract": "a", "n": 1.5, "late": [1]},
    ]
    assert read("a.jsonl", "\n".join(map(json.dumps, rows))) == {
        "id": [1, "b"],
        "title": [None, "t"],
        "abstract": ["1984", "a"],
        "n": [1, 1.5],
        "late": [None, [1]],
    }


def test_a_file_is_never_held_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("hf_selection.data.readers.cells._BATCH_CHARACTERS", 1 << 16)
    (tmp_path / "a.csv").write_text("title,abstract\n" + f"a,{'x' * 1000}\n" * 5000)
    before = pa.total_allocated_bytes()
    rows = load(tmp_path / "a.csv").data["train"]
    assert len(rows) == 5000 and pa.total_allocated_bytes() - before < 500_000


def test_folders_parquet_and_saved_datasets(tmp_path):
    rows = tiny.pairs(4).add_column("label", [0, 1, 0, 1]).cast_column("label", ClassLabel(names=["no", "yes"]))
    DatasetDict(train=rows, validation=rows.take(1)).save_to_disk(tmp_path / "saved")
    for name, part in {"train-1": rows.take(3), "train-2": rows.skip(3), "my_dev": rows.take(1)}.items():
        part.to_parquet(tmp_path / f"files/{name}.parquet")
    for name in ("saved", "files"):
        data = load(tmp_path / name).data
        assert (data.num_rows, data["train"].to_dict(), data["train"].features) == (
            {"train": 4, "validation": 1},
            rows.to_dict(),
            rows.features,
        )
    (tmp_path / "files/README.md").write_text("---\nlicense: mit\n---\n")
    assert load(tmp_path / "files").license == "mit"
    (tmp_path / "files/more.csv").write_text("title,abstract\na,b\n")
    with pytest.raises(ValueError, match=r"more\.csv is not named after a split"):
        load(tmp_path / "files")
    with pytest.raises(ValueError, match="does not exist"):
        load("data/missing.csv")
