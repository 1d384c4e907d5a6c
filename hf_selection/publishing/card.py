"""The dataset card. We own one marked section and our configs; the rest of an existing card is left as it is."""

import html
import re
from typing import Any

import jinja2
import yaml
from huggingface_hub import DatasetCard

from hf_selection.publishing.manifest import Manifest

FILE = "README.md"
_START, _END = "<!-- hf_selection: start -->", "<!-- hf_selection: end -->"
_CONFIGS = ("default", "removed")


def _plain(value: Any) -> str:
    """Text that Markdown shows as it is, on one line."""
    text = html.escape(" ".join(str(value).split()), quote=False)
    return re.sub(
        r"[\\`*\[\]{}|~#$@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.|^[-+=]|(?<=\d)[.)](?= )", r"\\\g<0>", text
    )


def _fenced(code: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}{language}\n{code}\n{fence}"


class _Markdown(str):
    """Text that is Markdown already."""


def _shown(value: Any) -> str:
    if isinstance(value, _Markdown):
        return value
    return f"{value:,}" if isinstance(value, int) else _plain(value)


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("hf_selection.publishing"),
    finalize=_shown,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)
_TEMPLATES.filters["fenced"] = lambda code, language: _Markdown(_fenced(code, language))


def _of_other_configs(entries: list[dict[str, Any]] | dict[str, Any] | None) -> list[dict[str, Any]]:
    listed = [entries] if isinstance(entries, dict) else entries or []
    return [entry for entry in listed if entry.get("config_name", "default") not in _CONFIGS]


def render_card(manifest: Manifest, existing: str | None = None) -> bytes:
    existing = (existing or "").removeprefix("\ufeff")
    try:
        card = DatasetCard(existing if re.match(r"\s*---\r?\n", existing) else f"---\n{{}}\n---\n{existing}")
    except yaml.YAMLError as error:
        raise ValueError(f"The metadata of the existing {FILE} is not valid YAML. Mend it first.\n{error}") from error
    data = card.data
    ours = [
        {"config_name": config, "data_files": [{"split": split, "path": paths} for split, paths in splits.items()]}
        for config, splits in manifest.data_files.items()
    ]
    data["configs"] = ours + _of_other_configs(data.get("configs"))
    # Features and sizes that `Dataset.push_to_hub` stated for earlier data would make the new data fail to load.
    data["dataset_info"] = _of_other_configs(data.get("dataset_info")) or None
    tags = data.get("tags") or []
    data["tags"] = list(dict.fromkeys([*([tags] if isinstance(tags, str) else tags), "hf_selection"]))
    if not data.get("license") and re.fullmatch(r"[a-z0-9][a-z0-9.+-]*", manifest.license or ""):
        data["license"] = manifest.license
    body = _TEMPLATES.get_template("card.md").render(manifest=manifest, comparison=manifest.compared())
    section = f"{_START}\n\n{body.strip()}\n\n{_END}"
    before, found, rest = card.text.partition(_START)
    after = rest.rpartition(_END)[2] if found and _END in rest else rest
    card.text = f"{before}{section}{after}" if found else f"{before.rstrip()}\n\n{section}\n".removeprefix("\n")
    return str(card).encode()
