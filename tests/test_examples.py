import doctest
import importlib
import runpy
from pathlib import Path

import pytest
import tiny
from datasets import Dataset, load_dataset

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def example(monkeypatch, capsys, tmp_path):
    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr("sys.argv", [name, *map(str, arguments)])
        return runpy.run_path(str(EXAMPLES / name), run_name="__main__"), capsys.readouterr().out

    return run


def test_curate_titles(example, models, tmp_path):
    tiny.pairs(12).to_json(tmp_path / "data/train.jsonl")
    tiny.pairs(3).to_json(tmp_path / "data/validation.jsonl")
    _, printed = example("curate_titles.py", "data", "--model", models["bart"])
    assert "12 rows in, 8 kept" in printed and "eval_unsupported" in printed
    assert (tmp_path / "titles/report.html").exists()


def test_prune_classification(example, models, tmp_path):
    tiny.labelled(200).to_json(tmp_path / "rows.jsonl")
    names, printed = example(
        "prune_classification.py", "rows.jsonl", "--model", models["bert"], "--learning-rate", 1e-2
    )
    assert len(names["kept"]) == 90 and "all rows: 1.000" in printed


def test_prune_causal(example, models, tmp_path):
    tiny.labelled(20).to_json(tmp_path / "rows.jsonl")
    example("prune_causal.py", "rows.jsonl", "--model", models["llama"])
    assert Dataset.from_json("causal/kept.jsonl")["times_seen"][:] == [1] * 10


@pytest.mark.parametrize(
    "module",
    [
        "scores.rouge",
        "scores.score",
        "scores.metric",
        "selection.select",
        "scores.base",
        "tracking.tracker",
        "pipelines.curate",
        "pipelines.audit",
        "checks.duplicates",
    ],
)
def test_docstrings(module):
    result = doctest.testmod(importlib.import_module(f"hf_selection.{module}"))
    assert result.attempted and not result.failed


def test_paper_glazkova(example, models, tmp_path):
    for split, count in {"train": 24, "validation": 3, "test": 3}.items():
        tiny.pairs(count).to_json(tmp_path / f"data/{split}.jsonl")
    model = tiny.saved(tmp_path / "bart", "Seq2SeqLM", "bart", max_position_embeddings=256)
    others = "--nli-model", models["nli"], "--bertscore-model", models["bert"], "--bertscore-layer", 1
    names, _ = example("paper_glazkova.py", "data", "--small", "--model", model, "--thresholds", 0.8, *others)
    runs = names["result"].runs
    assert [runs[name][0].rows for name in ("filtered, 0.8", "regenerated, 0.8", "regenerated, NLI")] == [16, 24, 24]
    assert {"test_rouge1", "test_rouge2", "test_rougeL", "test_bertscore"} <= set(runs["filtered, NLI"][0].metrics)


def test_paper_liu(example, models, tmp_path):
    texts = tiny.labelled(600)["text"][:]
    rows = Dataset.from_dict({"question": texts[:300], "answer": texts[300:], "label": [0, 0, 1] * 100})
    for split in ("train", "validation"):
        rows.to_json(tmp_path / f"data/{split}.jsonl")
    names, printed = example("paper_liu.py", "data", "--small", "--fractions", 0.5, "--embeddings", models["bert"])
    runs = names["result"].runs
    assert [runs[name][0].rows for name in ("TF-IDF, 0.5", "covariance, highest 0.5", "all rows")] == [150, 150, 300]
    assert 0 < runs["forgetting"][0].rows < 300 and "recall" in printed


def test_clean_chats(example, tmp_path):
    tiny.model("CausalLM", "llama").save_pretrained(tmp_path / "model")
    tiny.chat_tokenizer().save_pretrained(tmp_path / "model")
    tiny.chats().select([*range(24), 0]).to_json(tmp_path / "rows.jsonl")
    names, _ = example("clean_chats.py", "rows.jsonl", "--model", tmp_path / "model")
    assert len(Dataset.from_json("chats/clean.jsonl")) == sum(gain >= 0 for gain in names["scored"]["source_gain"]) > 0
    assert len(names["scored"]) == 24 and (tmp_path / "chats/report.html").exists()


def test_the_demo_finds_the_planted_errors(command, tmp_path):
    command("audit", EXAMPLES / "tickets", "--out", tmp_path / "out")
    rows = load_dataset(str(tmp_path / "out"))["train"]
    assert sorted(rows.sort("label_error", reverse=True)["row_id"][:3]) == [1, 26, 30]
    assert [row["row_id"] for row in rows if row["label_error"] is None] == [54, 55, 56]
