"""The Python in the README and the docs runs, page by page, on tiny data."""

import re
from pathlib import Path

import pytest
import tiny
from transformers import TrainingArguments

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path, monkeypatch, models):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    tokenizer = tiny.tokenizer()
    rows = tiny.labelled(24).class_encode_column("label").map(lambda row: tokenizer(row["text"]))
    names = {"pairs": tiny.pairs(24), "rows": rows, "held_out": rows, "tokenizer": tokenizer}
    names |= {"model": tiny.model("Seq2SeqLM", "bart"), "classifier": tiny.model(), "checkpoint": models["bert"]}
    names |= {
        "labelled": tiny.mislabelled(),
        "chats": tiny.chats(),
        "encoder": models["bert"],
        "language_model": models["llama"],
    }
    names["arguments"] = TrainingArguments("run", save_strategy="no")
    for block in blocks(page):
        exec(block, names)
    if "fixed" in names:
        assert sum(row["label"] != row["truth"] for row in names["fixed"]) < 10
    else:
        assert 0 < len(names.get("kept") or names["short"]) < 24


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists()
        headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings]
