"""Generating candidate targets for many sources, fast."""

import copy
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import xxhash

from hf_selection.core import models, recipe
from hf_selection.core.defaults import CANDIDATES
from hf_selection.core.pieces import run_pieces
from hf_selection.core.rows import Rows
from hf_selection.generation.beams import share_cross_attention
from hf_selection.generation.prompts import Prompter
from hf_selection.text.arrays import as_text

_VERSION = 1
_COST_OF_A_BEAM = 8  # in input tokens: a beam holds a row of logits, and its own self-attention cache


class Generator:
    """Runs `generate` on private copies of a model and its tokenizer."""

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        targets: Rows,
        *,
        max_length: int,
        prompt: str | None = None,
        dtype: str | torch.dtype = "auto",
        seed: int = 0,
        candidates: int = 1,
        given: dict[str, Any] | None = None,
    ) -> None:
        self.model, self.tokenizer, self.seed = models.working_copy(model, dtype), copy.deepcopy(tokenizer), seed
        if not (hasattr(self.model, "generate") and self.model.can_generate()):
            raise TypeError(
                f"{type(self.model).__name__} cannot generate. "
                "Load it with AutoModelForSeq2SeqLM or AutoModelForCausalLM."
            )
        self.options = options = _search_options(candidates, given or {}, targets, self.tokenizer)
        self._weights = models.weights_digest(model)
        self.prompter = Prompter(self.tokenizer, self.model.config, prompt, max_length, options["max_new_tokens"])
        config = self.model.generation_config
        self._pad = next(i for i in (tokenizer.pad_token_id, tokenizer.eos_token_id, 0) if i is not None)
        config.pad_token_id = self._pad if config.pad_token_id is None else config.pad_token_id
        config.max_length = None  # `generate` warns at every call when both limits are set
        for name in set(options) & set(vars(config)):
            setattr(config, name, options[name])
        self._others = {name: value for name, value in options.items() if name not in vars(config)}
        self._beams = max(config.num_beams or 1, config.num_return_sequences or 1)
        if not config.guidance_scale and not {"assistant_model", "custom_generate"} & set(options):  # one row a beam
            share_cross_attention(self.model, self._beams)
        self._batcher = models.Batcher(models.token_budget(self.model.device))

    def settings(self) -> dict[str, Any]:
        return {
            "prompt": self.prompter.prompt,
            "max_length": self.prompter.max_length,
            "dtype": models.dtype_name(self.model.dtype),
            "seed": self.seed,
        }

    def identity(self) -> dict[str, str]:
        name = recipe.public_name(self.model.config.name_or_path) or type(self.model).__name__
        return {"model": name, "weights": self._weights}

    def __call__(self, sources: Rows) -> list[list[str]]:
        """The candidates for each source, best first."""
        overhead = _COST_OF_A_BEAM * self._beams
        tokens = self._batcher.budget * (1 if self.model.device.type == "cpu" else 4) * 4 // 5
        pieces = models.pieces_by_length(sources, tokens, self.prompter.max_length, overhead)
        configs = self.model.config.to_json_string(), self.model.generation_config.to_json_string(use_diff=False)
        vocabulary = models.tokenizer_digest(self.tokenizer)
        save_as = _VERSION, self._weights, self.settings(), configs, self._others, vocabulary
        return run_pieces(self._piece, sources, pieces, shared=True, save_as=save_as, label="Generating")[0].to_pylist()

    def _piece(self, table: pa.Table) -> pa.Table:
        texts = as_text(table.column(0)).to_pylist()
        inputs = self.prompter(texts)
        spread = self._beams if self.prompter.continues else 1  # a decoder-only model holds the prompt once a beam
        costs = [len(ids) * spread + _COST_OF_A_BEAM * self._beams for ids in inputs]
        device = self.model.device
        # Seeded by the piece, so that samples are the same whichever process draws them.
        with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
            models.seed_device(device, xxhash.xxh32_intdigest(texts[0].encode(), self.seed))
            candidates = self._batcher.run(lambda batch: self._batch([inputs[row] for row in batch]), costs)
        return pa.table({"candidates": pa.array(candidates, pa.list_(pa.string()))})

    def _batch(self, inputs: list[list[int]]) -> list[list[str]]:
        continues, device = self.prompter.continues, self.model.device
        ids = models.pad(inputs, self._pad, left=continues).to(device)
        mask = models.pad([[1] * len(row) for row in inputs], 0, left=continues).to(device)
        outputs = self.model.generate(input_ids=ids, attention_mask=mask, synced_gpus=False, **self._others)
        sequences = getattr(outputs, "sequences", outputs)[:, ids.shape[1] if continues else 0 :]
        texts = [text.strip() for text in self.tokenizer.batch_decode(sequences, skip_special_tokens=True)]
        if continues:  # a model that never learned to stop goes on to the next paragraph
            texts = [text.partition("\n")[0].strip() for text in texts]
        each = len(texts) // len(inputs)
        return [texts[start : start + each] for start in range(0, len(texts), each)]


def _search_options(candidates: int, given: dict[str, Any], targets: Rows, tokenizer: Any) -> dict[str, Any]:
    """The arguments for `generate`: Glazkova's five beams, and room for all but the very longest of these targets."""
    if config := given.get("generation_config"):  # as keywords, so that the number of beams is known
        merged, no_options = config.to_diff_dict() | given, ("_", "generation_config", "transformers_version")
        given = {name: value for name, value in merged.items() if not name.startswith(no_options)}
    longest = np.argsort(targets.sizes, kind="stable")[: int(len(targets) * 0.99) + 1][-32:]
    texts = as_text(targets.take(longest).column(0)).to_pylist() or [""]
    length = max(map(len, tokenizer(texts, verbose=False)["input_ids"]))
    defaults = {
        "num_beams": 1 if given.get("do_sample") else max(CANDIDATES, candidates),
        "do_sample": False,
        "max_new_tokens": int(np.clip(length * 1.25, 32, 512)),
    }
    options = defaults | given | {"num_return_sequences": candidates}
    if not options["do_sample"]:
        options["num_return_sequences"] = min(candidates, options["num_beams"])
    return options
