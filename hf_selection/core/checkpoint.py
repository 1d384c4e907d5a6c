"""Loading a model by name, at one fixed revision."""

import contextlib
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import transformers
import xxhash
from transformers.utils import cached_file, logging

from hf_selection.core import recipe
from hf_selection.core.files import file_digest


class Checkpoint:
    """A Hub model or a model folder. It hashes and pickles as its name and revision, without what was loaded."""

    def __init__(self, name: str | Path, revision: str | None = None) -> None:
        self.name = str(name)
        self.revision = _folder_digest(Path(name)) if Path(name).is_dir() else _commit(self.name, revision)

    def __getstate__(self) -> dict[str, Any]:
        return {"name": self.name, "revision": self.revision}

    def settings(self) -> dict[str, Any]:
        return {"model": recipe.public_name(self.name), "revision": self.revision}

    def load(self, kind: Any, **options: Any) -> Any:
        """A new object of this `Auto` class."""
        return kind.from_pretrained(self.name, revision=self.revision, trust_remote_code=False, **options)

    @cached_property
    def config(self) -> Any:
        return self.load(transformers.AutoConfig)

    @cached_property
    def tokenizer(self) -> Any:
        return self.load(transformers.AutoTokenizer)

    @property
    def longest(self) -> int:
        return longest_input(self.tokenizer, self.config)


def longest_input(tokenizer: Any, config: Any) -> int:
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


def _commit(name: str, revision: str | None) -> str:
    try:
        return Path(cached_file(name, "config.json", revision=revision)).parent.name
    except (OSError, ValueError) as error:
        raise OSError(f"Could not load the model {name!r}. Give a Hub id or a model folder.\n{error}") from error


def _folder_digest(folder: Path) -> str:
    return xxhash.xxh3_64_hexdigest("".join(map(file_digest, sorted(filter(Path.is_file, folder.iterdir())))).encode())
