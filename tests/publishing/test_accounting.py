"""Kept and removed rows together are the input, once; and the card says what happened."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import tiny
from datasets import Dataset, DatasetDict, concatenate_datasets
from hypothesis import given, settings
from hypothesis import strategies as st
from reshaping import SEQUENCES, reshaped

import hf_selection as hfs
from hf_selection.publishing import card, folder


def published(result, full, **options):
    """The rows by folder and split, the manifest and the card that `push_to_hub` would upload."""
    found = {}

    def look(local, *_, **__):
        for file in sorted(local.glob("*/*.parquet")):
            found.setdefault(f"{file.parent.name}/{file.name.split('-')[0]}", []).extend(
                pq.read_table(file).to_pylist()
            )
        found["manifest"] = json.loads((local / "recipe.json").read_text())
        found["card"] = card.render_card(folder.read_manifest(local)).decode()
        return ""

    with tempfile.TemporaryDirectory() as cache, pytest.MonkeyPatch.context() as patch:
        patch.setattr("hf_selection.publishing.hub.upload_folder", look)
        patch.setattr("datasets.config.HF_DATASETS_CACHE", Path(cache))
        hfs.push_to_hub(result, "me/rows", full=full, include_removed=full is not None, **options)
    return found


def uids(found, *parts):
    return sorted(row["uid"] for part in parts for row in found.get(part, []))


RAW = tiny.pairs(30).add_column("uid", list(range(30)))


@given(SEQUENCES, SEQUENCES, SEQUENCES, st.booleans(), st.booleans())
@settings(max_examples=80)
def test_after_any_reshaping(before, after, of_full, has_copies, is_split):
    raw = RAW.map(lambda row: RAW[row["uid"] % 7] | {"uid": row["uid"]}) if has_copies else RAW
    result = reshaped(hfs.select(hfs.score(reshaped(raw, before), hfs.RougeRecall()), fraction=0.8), after)
    full = reshaped(raw, [step for step in of_full if step[0] in ("shuffle", "concatenate", "map", "flatten")])
    found = published(result.train_test_split(0.3, seed=0) if is_split and len(result) > 1 else result, full)
    assert uids(found, "data/train", "data/test") == sorted(result["uid"])
    assert uids(found, "data/train", "data/test", "removed/train") == list(range(30))
    manifest = found["manifest"]
    assert manifest["kept"] + manifest["moved"] + sum(manifest["removed"].values()) == manifest["rows_in"] == 30


def test_scored_sets_that_were_concatenated():
    parts = [hfs.score(part, hfs.RougeRecall()) for part in (RAW.take(15), RAW.skip(15))]
    result = concatenate_datasets([hfs.select(part, "rouge_recall", threshold=0.8) for part in parts])
    found = published(result, concatenate_datasets(parts))
    assert uids(found, "removed/train") == list(range(0, 30, 3))
    assert (
        found["manifest"]["removed"] == published(result, None)["manifest"]["removed"] == {"rouge_recall under 0.8": 10}
    )
    assert "Datasets were concatenated" in found["card"]


def test_each_removed_row_has_its_own_reason():
    scored = hfs.score(RAW, hfs.RougeRecall(), hfs.Tfidf("abstract"))
    supported = hfs.select(scored, "rouge_recall", threshold=0.8)
    high = hfs.select(supported, "tfidf", fraction=0.5)
    found = published(hfs.select(high.shuffle(seed=0), fraction=0.5), scored)
    for row in found["removed/train"]:
        later = "not drawn at random" if row["uid"] in high["uid"] else "not among the highest tfidf"
        assert row["reason"] == (later if row["uid"] % 3 else "rouge_recall under 0.8")


def test_a_copy_in_an_untouched_split_does_not_hide_a_removed_row():
    scored = hfs.score(DatasetDict(train=RAW, test=RAW.take(3)), hfs.RougeRecall())
    assert len(published(hfs.select(scored, "rouge_recall", threshold=0.8), scored)["removed/train"]) == 10


def test_texts_that_were_all_changed_are_followed_by_their_row_id_or_refused():
    def shouted(rows):
        return rows.map(lambda row: {name: row[name].upper() for name in ("abstract", "title")})

    scored = hfs.score(RAW, hfs.RougeRecall())
    result = shouted(hfs.select(scored, "rouge_recall", threshold=0.8).shuffle(seed=0))
    assert uids(published(result, scored), "removed/train") == list(range(0, 30, 3))
    for full in (hfs.score(RAW.shuffle(seed=0), hfs.RougeRecall()), tiny.pairs(40, seed=1), RAW.take(5)):
        with pytest.raises(ValueError, match="no telling which"):
            hfs.report(result, full=full)


def test_rows_that_differ_only_in_a_dropped_column_are_refused():
    full = Dataset.from_dict({"text": ["a", "a", "b"], "url": ["x", "y", "z"]})
    with pytest.raises(ValueError, match="no telling which"):
        hfs.report(Dataset.from_dict({"text": ["a", "b"]}), full=full)


def test_the_users_own_column_generated_is_not_ours(tmp_path, command):
    rows = RAW.add_column("generated", np.arange(30) < 4).add_column("original_url", ["x"] * 30)
    assert "Model-generated" not in published(rows, None)["card"]
    rows.to_csv(tmp_path / "rows.csv")
    command("curate", tmp_path / "rows.csv", "--out", tmp_path / "out")
    assert "Model-generated" not in (tmp_path / "out/README.md").read_text()


def test_generated_rows_are_declared_after_the_recipe_was_lost():
    model = tiny.model("Seq2SeqLM", "bart")
    result = hfs.augment_with_generated(RAW, model, tiny.tokenizer(), on_unsupported="replace", max_new_tokens=3)
    found = published(Dataset.from_dict(result.shuffle(seed=0).to_dict()), RAW)
    assert "In the 10 rows where" in found["card"] and "removed/train" not in found
