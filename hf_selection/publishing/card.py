"""The dataset card. We own one marked section and our configs; the rest of an existing card is left as it is."""

import html
import re

import jinja2
import yaml
from huggingface_hub import CardData, DatasetCard

from hf_selection.data.stored import Json
from hf_selection.publishing.licenses import license_id
from hf_selection.publishing.manifest import Manifest

FILE = "README.md"
_START, _END = "<!-- hf_selection: start -->", "<!-- hf_selection: end -->"
_CONFIGS = ("default", "removed")
_MARKDOWN_SYNTAX = re.compile(
    r"""[\\`*\[\]{}|~\#$@]
    | (?<![^\W_])_ | _(?![^\W_])   # an underscore at the edge of a word
    | :(?=\S) | (?<=www)\.         # what would make a link or an emoji
    | ^[-+=] | (?<=\d)[.)](?=\ )   # what would begin a list or a heading
    """,
    re.VERBOSE,
)


def render_card(manifest: Manifest, existing: str | None = None, earlier: Manifest | None = None) -> bytes:
    """The card of a result.

    Args:
        existing: The card that is there now.
        earlier: The manifest by which our part of that card was written.

    Raises:
        ValueError: The existing card's metadata is not valid.
    """
    card = _parsed(existing or "")
    _update_metadata(card.data, manifest)
    _update_license(card.data, manifest, earlier)
    body = _TEMPLATES.get_template("card.md").render(manifest=manifest, comparison=manifest.comparison)
    card.text = _with_section(card.text, f"{_START}\n\n{body.strip()}\n\n{_END}")
    return str(card).encode()


def _parsed(text: str) -> DatasetCard:
    text = text.removeprefix("\ufeff")
    has_metadata = re.match(r"\s*---\r?\n", text)
    try:
        return DatasetCard(text if has_metadata else f"---\n{{}}\n---\n{text}")
    except yaml.YAMLError as error:
        raise ValueError(f"The metadata of the existing {FILE} is not valid YAML. Mend it first.\n{error}") from error


def _update_metadata(data: CardData, manifest: Manifest) -> None:
    ours = [
        {"config_name": config, "data_files": [{"split": split, "path": paths} for split, paths in splits.items()]}
        for config, splits in manifest.data_files.items()
    ]
    data["configs"] = ours + _of_other_configs(data.get("configs"))
    # Features and sizes that `Dataset.push_to_hub` stated for earlier data would make the new data fail to load.
    data["dataset_info"] = _of_other_configs(data.get("dataset_info")) or None
    tags = data.get("tags") or []
    tags = [tags] if isinstance(tags, str) else tags
    data["tags"] = list(dict.fromkeys([*tags, "hf_selection"]))


def _update_license(data: CardData, manifest: Manifest, earlier: Manifest | None) -> None:
    """A licence that the owner put there yields only to one that the user states now."""
    present = data.get("license")
    is_ours = earlier is not None and present in (earlier.license, license_id(earlier.license))
    if not present or is_ours or manifest.license_is_stated:
        data["license"] = license_id(manifest.license)
        if present and data["license"] != present:
            data["license_name"] = None
            data["license_link"] = None


def _of_other_configs(entries: Json) -> list[Json]:
    listed = [entries] if isinstance(entries, dict) else entries or []
    return [entry for entry in listed if entry.get("config_name", "default") not in _CONFIGS]


def _with_section(text: str, section: str) -> str:
    before, found, rest = text.partition(_START)
    if not found:
        return f"{before.rstrip()}\n\n{section}\n".removeprefix("\n")
    after = rest.rpartition(_END)[2]
    return f"{before}{section}{after}"


class _Markdown(str):
    """Text that is Markdown already."""


def _shown(value: object) -> str:
    """A value as Markdown shows it unchanged, on one line."""
    if isinstance(value, _Markdown):
        return value
    if isinstance(value, int):
        return f"{value:,}"
    line = html.escape(" ".join(str(value).split()), quote=False)
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", line)


def _fenced(code: str, language: str) -> _Markdown:
    longest_run = max(map(len, re.findall("`+", code)), default=0)
    fence = "`" * max(3, longest_run + 1)
    return _Markdown(f"{fence}{language}\n{code}\n{fence}")


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("hf_selection.publishing"),
    finalize=_shown,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)
_TEMPLATES.filters["fenced"] = _fenced
