"""The Python in the README and the docs runs as pasted, page by page."""

import re
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


OUTCOMES = {
    "README.md": lambda names: len(names["kept"]) == round(0.4 * len(names["tickets"])),
    "audit.md": lambda names: len(names["result"].removed) == 3 and len(names["distinct"]["train"]) < 57,
    "chats.md": lambda names: len(names["kept"]) == 2 and names["rewritten"]["generated"][:] == [False, True, False],
    "command-line.md": lambda names: len(names["result"].removed) and len(names["kept"]["train"]) < 30,
    "comparing.md": lambda names: len(names["result"].runs) == 4 and Path("comparison.html").exists(),
    "curating.md": lambda names: len(names["kept"]) < len(names["pairs"]) and all(names["titled"]["title"]),
    "labels.md": lambda names: names["fixed"][1]["label"] == "delivery" and 1 in names["worst"]["row_id"],
    "publishing.md": lambda names: "A Stitch in Time" in re.sub("<.*?>", "", Path("report.html").read_text()),
    "scores.md": lambda names: len(names["half"]) == 18 and min(names["result"].data["shared_words"]) >= 2,
    "training.md": lambda names: len(names["kept"]) == 28 and set(names["tracked"]["times_seen"]) == {1},
}


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_code_runs_as_pasted(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("examples", "hf_selection/sample"):
        shutil.copytree(ROOT / folder, folder)
    names = {}
    for block in blocks(page):
        exec(block, names)
    assert OUTCOMES[page.name](names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists()
        headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings]
