"""Files in the shapes of public ones. The rows are made up."""

import json
from pathlib import Path

import pandas as pd
import pytest
from datasets import load_dataset

ODD = Path(__file__).parents[1] / "inputs/odd"


@pytest.fixture
def run(command, tmp_path):
    def run(line, fails=False):
        job, name, *options = line.split()
        options += ["--method", "random"] * (job == "prune")
        printed = command(job, ODD / name, "--out", tmp_path / "out", *options, fails=fails)
        return printed if fails else (json.loads((tmp_path / "out/recipe.json").read_text()), printed)

    return run


@pytest.fixture
def result(tmp_path):
    return lambda: load_dataset(str(tmp_path / "out"))


@pytest.mark.parametrize(
    ("line", "rows_in", "kept"),
    [
        ("curate markup_titles.csv", 5, 5),
        ("prune emoji_only.csv --fraction 1", 16, 16),
        ("curate backslash_quotes.csv", 3, 2),
        ("prune no_header.csv --columns label text", 12, 6),
        ("prune no_header.tsv --columns label text", 12, 6),
        ("curate dict_of_lists.json", 4, 2),
        ("prune wrapped.json", 12, 6),
        ("prune doccano_one_label.jsonl", 12, 6),
        ("prune object_label.jsonl --label cats.pos", 4, 2),
        ("curate export.ris", 3, 3),
        ("prune unlabelled_NA.csv --fraction 1", 16, 12),
        ("prune unlabelled_minus_one.jsonl --fraction 1 --missing-labels -1", 16, 12),
    ],
)
def test_counts(run, line, rows_in, kept):
    manifest, _ = run(line)
    assert (manifest["rows_in"], manifest["kept"]) == (rows_in, kept)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("prune no_header.csv", "seems to have no header: name its columns, in order, with --columns"),
        ("prune no_header.tsv", "seems to have no header"),
        ("prune object_label.jsonl --label cats", "holds objects, with the keys 'pos', 'neg'"),
        ("prune fasttext.txt", "fastText's layout"),
        ("prune parallel_files", "Parallel files"),
        ("prune rare_class.csv --fraction 0.15", "classes would vanish"),
    ],
)
def test_messages(run, line, message):
    assert message in run(line, fails=True)


def test_text_is_written_out_as_it_came(run, result):
    run("curate markup_titles.csv")
    assert result()["train"]["title"][:] == pd.read_csv(ODD / "markup_titles.csv")["title"].tolist()
    run("curate backslash_quotes.csv")
    assert result()["train"]["abstract"][1] == 'Crows cache "spare" nuts in autumn.'


def test_the_summary_lists_the_classes_and_a_rare_one_stays(run, result):
    assert "  -1: 4 in, 2 kept" in run("prune unlabelled_minus_one.jsonl")[1]
    assert run("prune unlabelled_NA.csv")[0]["removed"]["no label"] == 4
    for seed in range(4):
        assert "  question: 1 in, 1 kept" in run(f"prune rare_class.csv --seed {seed}")[1]


def test_classes_are_matched_across_splits_by_name(run, result):
    def names(split):
        return split.features["label"].int2str(split["label"][:])

    run("prune swapped_classes")
    given = load_dataset("parquet", data_files=str(ODD / "swapped_classes/validation.parquet"), split="train")
    assert names(result()["validation"]) == names(given)
    assert result()["validation"]["label"][:] != given["label"][:]


def test_compare_passes_over_a_split_whose_labels_are_hidden(run, command, tmp_path, models):
    run("prune minus_one_test")
    printed = command("compare", tmp_path / "out", "--model", models["bert"], "--epochs", 1, "--seeds", 1)
    assert printed.startswith("Evaluated on a held-out tenth")


def test_messages_stay_lists_of_messages(run, result):
    run("prune chat_mixed_content.jsonl --fraction 1")
    given = [json.loads(line)["messages"] for line in (ODD / "chat_mixed_content.jsonl").read_text().splitlines()]
    assert result()["train"]["messages"][:] == given
