import doctest
import importlib
import runpy
from pathlib import Path

import pytest
import tiny
from datasets import Dataset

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


@pytest.mark.parametrize("module", ["scores.rouge", "scores.score", "scores.metric", "selection.select"])
def test_docstrings(module):
    result = doctest.testmod(importlib.import_module(f"hf_selection.{module}"))
    assert result.attempted and not result.failed
