import numpy as np
import pyarrow as pa
import pytest
import tiny
from datasets import ClassLabel, Dataset, DatasetDict, IterableDataset, concatenate_datasets, load_from_disk
from datasets.table import MemoryMappedTable, concat_tables

import hf_selection as hfs
from hf_selection.data import recipe


def expected(dataset):
    return [float(row["title"].split()[0] in row["abstract"].split()) for row in dataset]


@pytest.fixture
def on_disk(tmp_path):
    tiny.pairs(50).save_to_disk(tmp_path / "rows", num_shards=3)
    return load_from_disk(tmp_path / "rows")


def test_table_2_of_glazkova(corpus):
    scores = np.array(hfs.score(corpus("scitldr"), hfs.RougeRecall())["rouge_recall"][:])
    kept = [(scores >= threshold).sum() for threshold in (0.5, 0.6, 0.7, 0.8, 0.9)]
    assert kept == pytest.approx([1938, 1861, 1698, 1401, 879], abs=5)  # rouge-score's counts, with stemming


@pytest.mark.parametrize(
    "view",
    [
        lambda rows: rows,
        lambda rows: rows.select(range(7, 40)),
        lambda rows: rows.shuffle(seed=1),
        lambda rows: rows.filter(lambda row: len(row["abstract"]) % 2).shuffle(seed=1),
        lambda rows: rows.select([3, 3, 1, 4, 3]),
        lambda rows: concatenate_datasets([rows.select([5, 2]), rows]),
        lambda rows: rows.select([]),
    ],
)
def test_any_view_keeps_its_rows_and_order(on_disk, view):
    rows = view(on_disk)
    scored = hfs.score(rows, hfs.RougeRecall())
    assert scored.to_dict() == rows.to_dict() | {"rouge_recall": expected(rows), "row_id": list(range(len(rows)))}
    assert rows.column_names == ["abstract", "title"] and not recipe.steps_of(rows)


@pytest.mark.parametrize(
    "kind", [pa.string(), pa.large_string(), pa.list_(pa.string()), pa.large_list(pa.large_string())]
)
def test_column_types_with_nulls_slices_and_chunks(kind):
    values = ["x", "a b", None, "c", ""] if "list" not in str(kind) else [["x"], ["a", None, "b"], None, ["c"], []]
    column = pa.chunked_array([pa.array(values, kind)[1:3], pa.array(values, kind)[3:]])
    table = pa.table({"abstract": column, "title": ["a b c d", "a", "c", None]})
    assert hfs.score(Dataset(table), hfs.RougeRecall())["rouge_recall"][:] == [0.5, 0, 1, 0]


def test_many_chunks_in_threads_equal_one(monkeypatch):
    rows = tiny.pairs(4000).shuffle(seed=0)
    monkeypatch.setattr("hf_selection.runtime.chunks._LARGEST_CHUNK", 5000)
    assert hfs.score(rows, hfs.RougeRecall())["rouge_recall"][:] == expected(rows)


@pytest.mark.parametrize("format", [None, "numpy", "torch", "pandas", "arrow"])
def test_plain_map_and_filter_in_any_format(on_disk, format):
    scored = on_disk.with_format(format).map(hfs.RougeRecall(), batched=True, batch_size=7)
    kept = scored.filter(hfs.at_least("rouge_recall", 0.8), batched=True)
    assert scored.to_dict() == on_disk.to_dict() | {"rouge_recall": expected(on_disk)}
    assert len(kept) == sum(expected(on_disk))


def test_map_in_two_processes_after_threads(on_disk):
    scorer = hfs.RougeRecall()
    scored = hfs.score(on_disk.shuffle(seed=0), scorer)
    again = scored.remove_columns("rouge_recall").map(scorer, batched=True, num_proc=2)
    assert again["rouge_recall"][:] == scored["rouge_recall"][:]


def test_features_format_and_description_survive(tmp_path):
    rows = tiny.pairs(4).add_column("label", [0, 1, 0, 1]).cast_column("label", ClassLabel(names=["no", "yes"]))
    rows.info.description = "Mine."
    scored = hfs.score(rows.with_format("torch", ["label"]), hfs.RougeRecall())
    assert scored.features["label"] == rows.features["label"]
    assert (scored.format["type"], list(scored[0])) == ("torch", ["label", "rouge_recall", "row_id"])
    scored.save_to_disk(tmp_path / "saved")
    saved = load_from_disk(tmp_path / "saved")
    assert saved.info.description.startswith("Mine.\n")
    assert [step.call for step in recipe.steps_of(saved)] == ["RougeRecall"]


def test_splits_and_streams():
    rows = tiny.pairs()
    both = hfs.score(DatasetDict(train=rows, test=rows.select([1, 0])), hfs.RougeRecall())
    assert both["test"]["rouge_recall"][:] == [1, 0]
    for stream in (rows.to_iterable_dataset(3), IterableDataset.from_generator(rows.__iter__)):
        scored = list(hfs.score(stream, hfs.RougeRecall()))
        assert scored == [row | {"rouge_recall": value} for row, value in zip(rows, expected(rows))]
    assert hfs.score(rows.to_iterable_dataset(), hfs.RougeRecall()).features["rouge_recall"].dtype == "float64"


def test_scores_are_of_the_rows_as_they_are_whatever_their_fingerprint(on_disk):
    """`map` gives an imported function the same fingerprint after it was edited."""
    for title, recall in [("nothing", 0), (on_disk[0]["abstract"], 1)]:
        edited = on_disk.map(
            lambda _, title=title: {"title": title}, new_fingerprint="same", load_from_cache_file=False
        )
        assert hfs.score(edited, hfs.RougeRecall())[0]["rouge_recall"] == recall


def test_an_imported_tokenizer_that_was_edited(on_disk, monkeypatch):
    monkeypatch.setattr(tiny, "split", str.split, raising=False)
    assert hfs.score(on_disk, hfs.RougeRecall(tokenizer=tiny.words))[0]["rouge_recall"] == 0
    monkeypatch.setattr(tiny, "split", lambda text: ["same"])
    assert hfs.score(on_disk, hfs.RougeRecall(tokenizer=tiny.words))[0]["rouge_recall"] == 1


def test_a_dataset_whose_last_block_is_empty(on_disk):
    empty = MemoryMappedTable.from_file(on_disk.cache_files[0]["filename"]).slice(0, 0)
    rows = Dataset(concat_tables([on_disk.data, empty]))
    assert hfs.score(rows, hfs.RougeRecall())["rouge_recall"][:] == expected(on_disk)


def test_dots_name_a_field():
    rows = Dataset.from_dict({"paper": [{"abstract": "a b", "meta": {"title": "a c"}}, None]})
    scorer = hfs.RougeRecall("paper.abstract", "paper.meta.title")
    assert hfs.score(rows, scorer)["rouge_recall"][:] == rows.map(scorer, batched=True)["rouge_recall"][:] == [0.5, 0]
    with pytest.raises(ValueError, match=r"holds objects, with the keys 'abstract', 'meta'.*'paper\.abstract'"):
        hfs.score(rows, hfs.Tfidf("paper"))


def test_a_scorer_hashes_alike_in_a_fresh_process_that_imports_no_torch(python):
    from datasets.fingerprint import Hasher

    script = """
import sys, hf_selection as hfs
assert not {"torch", "transformers", "datasets"} & set(sys.modules)
from datasets.fingerprint import Hasher
scorer = hfs.RougeRecall()
scorer({"abstract": ["used"], "title": ["once"]})
assert not {"torch", "transformers"} & set(sys.modules)
print(Hasher.hash(scorer))
"""
    assert python("-c", script).stdout.strip() == Hasher.hash(hfs.RougeRecall())


def test_mistakes_are_named():
    rows = tiny.pairs(3)
    with pytest.raises(ValueError, match=r"No column 'text'.*'abstract', 'title'"):
        hfs.score(rows, hfs.RougeRecall("text"))
    with pytest.raises(ValueError, match="not text"):
        hfs.score(rows.add_column("year", [1, 2, 3]), hfs.RougeRecall("year"))
    with pytest.raises(ValueError, match="already has a column 'rouge_recall'"):
        hfs.score(rows.add_column("rouge_recall", [1, 2, 3]), hfs.RougeRecall())
    with pytest.raises(ValueError, match="batched=True"):
        rows.map(hfs.RougeRecall())
    assert hfs.score(hfs.score(rows, hfs.RougeRecall()), hfs.RougeRecall("title", "abstract"))[0]["rouge_recall"] == 0
