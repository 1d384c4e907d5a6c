"""For MkDocs: the README as the first page, the examples as files, and a reference page for each public name."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text("utf-8")
PUBLIC = re.findall(r"^from (\S+) import (\w+) as", (ROOT / "hf_selection/__init__.pyi").read_text(), re.MULTILINE)
PAGES = {
    f"reference/{name}.md": f"::: hf_selection{module}.{name}"
    for module, name in sorted(PUBLIC, key=lambda one: one[1].lower())
}


def on_config(config):
    """The pages stand in the order of the README's table."""
    guides = [{title: page} for title, page in re.findall(r"^\| \[(.*?)\]\(docs/(.*?)\)", README, re.MULTILINE)]
    reference = [{Path(page).stem: page} for page in PAGES]
    config.nav = [{"Start": "index.md"}, *guides, {"Reference": reference}]


def on_files(files, config):
    examples = {f"examples/{file.name}.txt": file.read_text("utf-8") for file in ROOT.glob("examples/*.py")}
    for name, content in (PAGES | examples | {"index.md": README.replace("](docs/", "](")}).items():
        files.append(File.generated(config, name, content=content))


def on_page_markdown(markdown, **_):
    return re.sub(r"\]\(\.\./(examples/\w+\.py)\)", r"](\1.txt)", markdown)
