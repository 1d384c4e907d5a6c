"""Every file of a folder is read, or is named as left out."""

import bz2
import json
import lzma
import tarfile
import zipfile

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import load_dataset


def frame(*titles):
    return pd.DataFrame({"abstract": list(titles), "title": list(titles)}, dtype=str)


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


@pytest.fixture
def curated(data, tmp_path, command):
    def run(source=data):
        printed = command("curate", source, "--out", tmp_path / "out")
        return load_dataset(str(tmp_path / "out")), printed

    return run


def test_no_kind_of_file_is_passed_over(data, tmp_path, curated):
    text = frame("a").to_csv(index=False).encode()
    (data / "licensed_papers.csv").write_bytes(text)
    (data / "one.csv.bz2").write_bytes(bz2.compress(text))
    (data / "two.csv.xz").write_bytes(lzma.compress(text))
    with pa.output_stream(data / "shard.jsonl.zst") as stream:
        stream.write(frame("a").to_json(orient="records", lines=True).encode())
    with zipfile.ZipFile(data / "both.zip", "w") as archive:
        archive.writestr("first.csv", text)
        archive.writestr("inner/second.csv", text)
    with tarfile.open(data / "more.tar.gz", "w:gz") as archive:
        archive.add(data / "licensed_papers.csv", "third.csv")
    (tmp_path / "elsewhere").mkdir()
    frame("a").to_excel(tmp_path / "elsewhere/linked.xlsx", index=False)
    (data / "link").symlink_to(tmp_path / "elsewhere")
    (data / "loop").symlink_to(data)
    result, printed = curated()
    assert result.num_rows == {"train": 8}
    assert "loop: " in printed


def test_stray_files_are_named_and_never_published(data, tmp_path, curated):
    frame("a").to_csv(data / "train.csv", index=False)
    frame("b").to_excel(data / "test.xlsx", index=False)
    (data / "test_notes.txt").write_bytes("a secret café\nand another\n".encode("cp1252"))
    (data / "kaggle.json").write_text(json.dumps({"username": "me", "key": "secret"}))
    (data / "train_ids.csv").write_text("title,secret\na,secret\n")
    (data / "plot.png").write_bytes(b"secret")
    result, printed = curated()
    assert {name: split["title"][:] for name, split in result.items()} == {"train": ["a"], "test": ["b"]}
    assert result["train"].column_names == ["abstract", "title", "rouge_recall", "row_id"]
    assert all(f"  {name}: " in printed for name in ("test_notes.txt", "kaggle.json", "train_ids.csv", "plot.png"))
    assert not any(b"secret" in file.read_bytes() for file in (tmp_path / "out").rglob("*.[pmj]*"))


def test_hive_partitions_are_columns(data, curated):
    frame("a", "b").assign(year=["2020", "2021"], kind=["test", None]).to_parquet(data, partition_cols=["year", "kind"])
    result, _ = curated()
    assert (result["train"]["year"][:], result["train"]["kind"][:]) == (["2020", "2021"], ["test", None])


def test_sheets_are_like_files(data, curated):
    with pd.ExcelWriter(data / "book.xlsx") as book:
        pd.DataFrame({"note": ["read me"]}).to_excel(book, sheet_name="About", index=False)
        frame("a", "b").assign(year=[2020, 1.5]).to_excel(book, sheet_name="Train", index=False, startrow=2, startcol=1)
        frame("c").to_excel(book, sheet_name="Test", index=False)
    result, printed = curated(data / "book.xlsx")
    assert result.num_rows == {"train": 2, "test": 1} and "About: " in printed
    assert result["train"]["year"][:] == ["2020", "1.5"]
    assert not any("unnamed" in name for name in result["train"].column_names)


def test_last_parts_without_rows(data, curated):
    frame("a").to_csv(data / "1.csv", index=False)
    frame().to_csv(data / "2.csv", index=False)
    pq.write_table(pa.Table.from_pandas(frame()), data / "3.parquet")
    assert curated()[0].num_rows == {"train": 1}


@pytest.mark.parametrize("count", [83, 84, 85])
def test_a_file_that_ends_just_as_a_batch_does(data, curated, count):
    frame(*["a"] * count).assign(abstract="a " * 50_000).to_json(data / "rows.jsonl", orient="records", lines=True)
    assert curated()[0].num_rows == {"train": count}
