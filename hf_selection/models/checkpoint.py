"""Loading a model by name, at one fixed revision."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)
from transformers.utils import logging

from hf_selection.data.digests import digest
from hf_selection.data.stored import public_name
from hf_selection.runtime.files import file_digest

type AutoClass = type[AutoModel | AutoModelForCausalLM | AutoModelForSeq2SeqLM | AutoModelForSequenceClassification]
POOLING_FILE = "1_Pooling/config.json"  # of a model that was made for sentence-transformers
_BRIEF_SECONDS = 2
# By revision. A recipe names no local path, but this process can still find a folder that it has loaded.
_folders_seen: dict[str, Path] = {}


@dataclass(init=False, eq=False)
class Checkpoint:
    """A Hub model or a model folder. It hashes and pickles as its name and revision, without what was loaded.

    Attributes:
        revision: The commit of a Hub model, or a digest of a folder's files.
    """

    name: str
    revision: str

    def __init__(self, name: str | Path, revision: str | None = None) -> None:
        folder = _folders_seen.get(revision or "")
        self.name = str(folder if folder and folder.is_dir() and _folder_digest(folder) == revision else name)
        if Path(self.name).is_dir():
            self.revision = _folder_digest(Path(self.name))
            _folders_seen[self.revision] = Path(self.name).resolve()
        else:
            self.revision = _commit(self.name, revision)

    def __getstate__(self) -> dict[str, object]:
        return {"name": self.name, "revision": self.revision}

    def settings(self) -> dict[str, object]:
        return {"model": public_name(self.name), "revision": self.revision}

    def load(self, kind: AutoClass, **options: Any) -> PreTrainedModel:
        # On a GPU, transformers would fetch kernels from the Hub and run them, and would fail where it cannot.
        options["use_kernels"] = False
        with _no_brief_bars():
            return kind.from_pretrained(self.name, revision=self.revision, trust_remote_code=False, **options)

    def file(self, name: str) -> Path | None:
        """One of the model's files, if it has one by that name."""
        if Path(self.name).is_dir():
            return Path(self.name, name) if Path(self.name, name).exists() else None
        try:
            return Path(hf_hub_download(self.name, name, revision=self.revision))
        except EntryNotFoundError:
            return None

    @cached_property
    def config(self) -> PreTrainedConfig:
        return AutoConfig.from_pretrained(self.name, revision=self.revision, trust_remote_code=False)

    @cached_property
    def tokenizer(self) -> PreTrainedTokenizerBase:
        return AutoTokenizer.from_pretrained(self.name, revision=self.revision, trust_remote_code=False)

    @property
    def is_sentence_encoder(self) -> bool:
        return self.file(POOLING_FILE) is not None

    @property
    def longest(self) -> int:
        return longest_input(self.tokenizer, self.config)


def longest_input(tokenizer: PreTrainedTokenizerBase, config: PreTrainedConfig) -> int:
    """The most tokens that the model takes."""
    positions = getattr(config, "max_position_embeddings", None) or 512
    # RoBERTa and its kin spend two positions on padding, and say so only through the tokenizer.
    return tokenizer.model_max_length if tokenizer.model_max_length <= positions else positions - 2


@contextlib.contextmanager
def errors_only() -> Iterator[None]:
    """For where transformers would warn of weights that are meant to be unused, new or tied."""
    level = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(level)


@contextlib.contextmanager
def _no_brief_bars() -> Iterator[None]:
    """transformers shows a bar even while it loads for an instant."""
    own_hook = logging.set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **kwargs | {"delay": _BRIEF_SECONDS}))
    try:
        yield
    finally:
        logging.set_tqdm_hook(own_hook)


def _commit(name: str, revision: str | None) -> str:
    try:
        return Path(hf_hub_download(name, "config.json", revision=revision)).parent.name
    except (OSError, ValueError, EntryNotFoundError) as error:
        raise OSError(f"Could not load the model {name!r}. Give a Hub id or a model folder.\n{error}") from error


def _folder_digest(folder: Path) -> str:
    files = sorted(path for path in folder.iterdir() if path.is_file())
    return digest(*map(file_digest, files))[:16]
