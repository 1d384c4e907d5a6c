"""What writes the candidates: a model in this process, or any function from prompts to texts."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import pyarrow as pa

from hf_selection.data.digests import digest
from hf_selection.data.rows import Rows
from hf_selection.data.steps import WriterSettings
from hf_selection.models.chat import prompts_of
from hf_selection.models.prompts import check_prompt, default_request, filled
from hf_selection.runtime.chunks import Sharing, run_chunks
from hf_selection.scores.base import fixed_chunks

# The prompts are texts, or for a source that is a chat, lists of messages. Each function takes the kind that it is for.
type WritingFunction = Callable[[list[Any]], Sequence[str | None]]
_ROWS_AT_ONCE = 4096


class Writer(Protocol):
    candidates: int

    def __call__(self, sources: Rows) -> pa.Table:
        """For each source its `candidates`, and whether it `was_cut` to fit."""

    def settings(self) -> WriterSettings: ...


class FunctionWriter:
    """Asks the function once for each candidate. The processes of a launch divide the prompts among them."""

    def __init__(self, write: WritingFunction, target: str, prompt: str | None, candidates: int | None) -> None:
        self._write = write
        self._prompt = check_prompt(prompt or default_request(target))
        self.candidates = candidates or 1

    def settings(self) -> WriterSettings:
        name = getattr(self._write, "name", None) or getattr(self._write, "__name__", type(self._write).__name__)
        return WriterSettings(model=str(name), prompt=self._prompt)

    def __call__(self, sources: Rows) -> pa.Table:
        sharing = Sharing("Generating", digest(self.settings(), self.candidates))
        return run_chunks(self._chunk, sources, fixed_chunks(len(sources), _ROWS_AT_ONCE), sharing=sharing)

    def _chunk(self, table: pa.Table) -> pa.Table:
        prompts = [filled(self._prompt, one) for one in prompts_of(table.column(0)) for _ in range(self.candidates)]
        written = self._write(prompts)
        is_list = isinstance(written, Sequence) and not isinstance(written, str) and len(written) == len(prompts)
        if not is_list or not all(isinstance(text, str | None) for text in written):
            raise ValueError(f"The writer was given {len(prompts):,} prompts, and must return a list of as many texts.")
        texts = pa.array([(text or "").strip() for text in written], pa.string())
        candidates = pa.FixedSizeListArray.from_arrays(texts, self.candidates)
        return pa.table({"candidates": candidates, "was_cut": [False] * len(table)})
