import errno
import json
import re
from pathlib import Path

import pytest
import tiny
from datasets import load_dataset
from transformers import AutoConfig, Trainer

from hf_selection.models.generation import Generator


@pytest.fixture
def data(tmp_path):
    rows = tiny.pairs(12).add_item({"abstract": None, "title": "w1"}).add_item({"abstract": "w1 w2 w3", "title": ""})
    rows.add_column("reason", ["mine"] * 14).to_json(tmp_path / "data/train.jsonl")
    tiny.pairs(4, seed=1).to_csv(tmp_path / "data/validation.csv")
    return tmp_path / "data"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def counts(printed):
    return {name: int(count) for name, count in re.findall(r"^ *(\S.*?) +(\d+)$", printed, re.MULTILINE)}


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_counts_and_every_row_once(data, out, command):
    wanted = {
        "rows in": 14,
        "kept": 8,
        "regenerated": 0,
        "removed": 6,
        "rouge_recall under 0.8": 4,
        "no abstract": 1,
        "no title": 1,
    }
    assert counts(command("curate", data, "--out", out)) == wanted
    result, removed = load_dataset(str(out)), load_dataset(str(out), "removed", split="train")
    assert sorted([*result["train"]["row_id"], *removed["row_id"]]) == list(range(14))
    assert result["validation"]["title"][:] == tiny.pairs(4, seed=1)["title"][:]
    assert (set(removed["reason"]), removed["removal_reason"][-1]) == ({"mine"}, "no title")


def test_a_rerun_is_seen_and_keeps_what_the_user_added(data, out, command):
    command("curate", data, "--out", out)
    assert len(load_dataset(str(out), split="train")) == 8
    (out / "notes.txt").write_text("mine")
    (out / "README.md").write_text((out / "README.md").read_text() + "\nMy words.\n")
    assert "Nothing was removed" in command("curate", data / "validation.csv", "--out", out, "--threshold", 0)
    assert load_dataset(str(out)).num_rows == {"train": 4}
    assert sorted(path.name for path in out.iterdir()) == [
        "README.md",
        "data",
        "notes.txt",
        "recipe.json",
        "report.html",
    ]
    assert all(words in (out / "README.md").read_text() for words in ("My words.", "Nothing was removed"))


def test_an_output_folder_is_an_input(data, out, tmp_path, command):
    command("curate", data, "--out", out, "--threshold", 0)
    assert counts(command("curate", out, "--out", tmp_path / "again"))["kept"] == 8
    assert "would replace it" in command("curate", out, "--out", out, fails=True)


@pytest.mark.parametrize(
    ("ours", "name"),
    [(False, "README.md"), (False, "recipe.json"), (True, "data/mine.csv"), (True, "model/config.json")],
)
def test_never_over_files_that_it_did_not_make(data, out, command, ours, name):
    if ours:
        command("curate", data, "--out", out)
    (out / name).parent.mkdir(exist_ok=True)
    (out / name).write_text("{}")
    before = contents(out)
    assert "hf_selection" in command("curate", data, "--out", out, fails=True)
    assert contents(out) == before


@pytest.mark.parametrize("mishap", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
@pytest.mark.parametrize(
    ("method", "call"),
    [("write_bytes", 1), ("write_text", 1), ("write_bytes", 2), *(("rename", call) for call in (1, 2, 3, 4))],
)
def test_a_full_disk_or_ctrl_c_leaves_the_earlier_folder_whole(data, out, command, monkeypatch, mishap, method, call):
    command("curate", data, "--out", out)
    before, calls, real = contents(out), [], getattr(Path, method)

    def failing(path, *args, **kwargs):
        if path.is_relative_to(out) and len(calls.append(path) or calls) == call:
            raise mishap
        return real(path, *args, **kwargs)

    monkeypatch.setattr(Path, method, failing)
    command("curate", data, "--out", out, "--threshold", 0, fails=True)
    assert contents(out) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--source text", "No column 'text'"),
        ("--threshold 80", "from 0 to 1"),
        ("--threshold nan", "from 0 to 1"),
        ("--target reason --threshold 0.8", "nothing is left to train on"),
        ("--language klingon", "No stemmer"),
    ],
)
def test_mistakes_are_named_before_any_model_loads(data, out, command, monkeypatch, options, message):
    monkeypatch.setattr(AutoConfig, "from_pretrained", None)
    assert message in command("curate", data, "--out", out, "--regenerate", "some/model", *options.split(), fails=True)
    assert not out.exists()


@pytest.mark.parametrize("model", ["bart", "llama"])
def test_regeneration(data, out, command, models, monkeypatch, model):
    def first_word_or_nonsense(self, inputs):
        return [[self.tokenizer.decode(ids[:1]) if len(ids) < 9 else "nonsense"] * 5 for ids in inputs]

    monkeypatch.setattr(Generator, "_batch", first_word_or_nonsense)
    printed = command("curate", data, "--out", out, "--regenerate", models[model], "--epochs", 2)
    assert counts(printed) == {
        "rows in": 14,
        "kept": 8,
        "regenerated": 1,
        "removed": 5,
        "still unsupported after regeneration": 4,
        "no abstract": 1,
    }
    result, removed = load_dataset(str(out), split="train"), load_dataset(str(out), "removed", split="train")
    assert {name: result[-1][name] for name in ("title", "original_title", "generated", "rouge_recall")} == {
        "title": "w1",
        "original_title": "",
        "generated": True,
        "rouge_recall": 1,
    }
    assert "nonsense" not in removed["title"] and len(result) + len(removed) == 14
    assert "{source}" in AutoConfig.from_pretrained(out / "model").hf_selection_prompt
    assert not any(str(out.parent.parent).encode() in content for content in contents(out).values())
    assert not list(out.parent.glob("cache/hf_selection/runs/*"))


def test_the_best_epoch_is_kept_and_an_interrupted_job_does_only_what_is_left(data, out, command, models, monkeypatch):
    steps, step = [], Trainer.training_step

    def counted(self, *args):
        steps.append(self.args.load_best_model_at_end)
        if len(steps) == 6 + 4 + 1:  # all of the first model, and an epoch of the second
            raise KeyboardInterrupt
        return step(self, *args)

    monkeypatch.setattr(Trainer, "training_step", counted)
    monkeypatch.setattr(Generator, "_batch", lambda self, inputs: [["w1"] * 5] * len(inputs))
    arguments = "curate", data, "--out", out, "--regenerate", models["bart"], "--on-unsupported", "replace"
    command(*arguments, fails=True)
    monkeypatch.setattr(Generator, "_batch", None)
    assert counts(command(*arguments))["regenerated"] == 5
    assert steps == [True] * (6 + 12 + 1)


def test_other_scorers_and_the_automatic_threshold(tmp_path, out, command, models):
    tiny.pairs(60).to_json(data := tmp_path / "rows.jsonl")
    assert "not entailed" in command(
        "curate", data, "--out", out, "--scorer", "entailment", "--scorer-model", models["nli"]
    )
    assert all(load_dataset(str(out), split="train")["entailed"])
    printed = command("curate", data, "--out", out, "--threshold", "auto")
    assert "Chose the threshold" in printed and counts(printed)["kept"] == 40
    assert json.loads((out / "recipe.json").read_text())["steps"][0]["settings"]["idf"]


def test_compare_adds_its_result_to_the_folder(data, out, command, models):
    command("curate", data, "--out", out)
    printed = command("compare", out, "--model", models["bart"], "--seeds", 2, "--epochs", 1)
    assert "validation split" in printed and "all rows, 2 steps" in printed and "unsupported" in printed
    assert all("against random rows" in (out / name).read_text() for name in ("README.md", "report.html"))


def test_help_imports_nothing_heavy(python):
    script = """
import sys
from hf_selection.cli.parser import build_parser
build_parser().print_help()
assert "numpy" not in sys.modules
"""
    assert "curate" in python("-c", script).stdout


def test_a_model_that_cannot_do_the_job_is_refused_before_training(data, out, command, models, tmp_path):
    assert "cannot write text" in command("curate", data, "--out", out, "--regenerate", models["bert"], fails=True)
    (russian := tmp_path / "ru.csv").write_text("abstract,title\nнейронные сети,сети\nнейронные сети,кошки\n", "utf-8")
    printed = command("curate", russian, "--out", out, "--regenerate", models["bart"], fails=True)
    assert "no tokens for most words of this data, such as 'сети'" in printed and not out.exists()


def test_a_run_prints_its_results_and_nothing_else(data, out, python, models):
    arguments = "curate", data, "--out", out, "--regenerate", models["bart"], "--epochs", 1
    result = python("-m", "hf_selection", *arguments)
    assert result.stdout.startswith("rows in")
    bars = ("Training on", "Generating", "RougeRecall", "Reading", "Writing:")  # each shows only on a slow machine
    assert [line for line in result.stderr.splitlines() if line.strip() and not line.startswith(bars)] == []


def test_rows_keep_their_order_across_many_files(data, out, command, monkeypatch):
    monkeypatch.setattr("hf_selection.publishing.parquet._GROUP_BYTES", 1)
    monkeypatch.setattr("hf_selection.publishing.parquet._GROUPS_A_FILE", 2)
    command("curate", data, "--out", out)
    assert len(list(out.glob("data/train-*"))) == 4
    assert load_dataset(str(out), split="train")["row_id"][:] == [1, 2, 4, 5, 7, 8, 10, 11]
