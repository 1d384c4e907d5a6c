"""Generating candidate targets for many sources, fast."""

import copy
from collections.abc import Mapping
from functools import partial

import numpy as np
import pyarrow as pa
import torch
import xxhash
from datasets.fingerprint import Hasher
from transformers import GenerationConfig, PreTrainedModel, PreTrainedTokenizerBase

from hf_selection.data.defaults import CANDIDATES
from hf_selection.data.digests import digest
from hf_selection.data.rows import Rows
from hf_selection.data.steps import WriterSettings
from hf_selection.data.stored import public_name
from hf_selection.models import devices, search
from hf_selection.models.batching import Batcher, attention_mask, chunks_by_length, pad
from hf_selection.models.beams import share_cross_attention
from hf_selection.models.chat import end_of_answer, plain_text, prompts_of
from hf_selection.models.digests import model_digest, tokenizer_digest
from hf_selection.models.inference import working_copy
from hf_selection.models.prompts import Prompter
from hf_selection.models.sharding import whole_model
from hf_selection.runtime.chunks import Sharing, run_chunks
from hf_selection.text.arrays import as_text

_VERSION = 3
_COST_OF_A_BEAM = 8  # in input tokens: a beam holds a row of logits, and its own self-attention cache
_FEWEST_NEW_TOKENS, _MOST_NEW_TOKENS = 32, 512


class Generator:
    """Runs `generate` on private copies of a model and its tokenizer.

    Attributes:
        options: The keywords for `generate` that are in force.
        candidates: How many texts each source gets.
        name: The model's, without a local path.
        weights: The model's digest.
    """

    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        targets: Rows,
        *,
        max_length: int,
        prompt: str | None = None,
        dtype: str | torch.dtype = "auto",
        seed: int = 0,
        candidates: int = 1,
        chat: bool | None = None,
        options: Mapping[str, object] | None = None,
    ) -> None:
        """Copy the model, and fit the copy to the search.

        Args:
            targets: Texts like those to be written, which tell how long these may get.
            options: The user's keywords for `generate`.
        """
        model = whole_model(model)
        self.model = working_copy(model, dtype)
        generate = getattr(self.model, "generate", None)
        if generate is None or not model.can_generate():
            raise TypeError(
                f"{type(model).__name__} cannot generate. Load it with AutoModelForSeq2SeqLM or AutoModelForCausalLM."
            )
        self.name = public_name(model.config.name_or_path or "") or type(model).__name__
        self.weights = model_digest(model)
        self.tokenizer = copy.deepcopy(tokenizer)
        self.seed = seed
        self.options = _with_defaults(options or {}, candidates, _room_for(targets, self.tokenizer))
        self._padding = next(i for i in (tokenizer.pad_token_id, tokenizer.eos_token_id, 0) if i is not None)

        config = self.model.generation_config
        self._keywords = _configure(config, self.options, self._padding)
        self.candidates = candidates if config.do_sample else min(candidates, config.num_beams or 1)
        config.num_return_sequences = self.candidates
        self._beams = max(config.num_beams or 1, self.candidates)
        runs_other_passes = config.guidance_scale or {"assistant_model", "custom_generate"} & set(self.options)
        is_shared = not runs_other_passes and share_cross_attention(self.model, self._beams)
        has_adapter = not isinstance(self.model, PreTrainedModel)
        if is_shared and not has_adapter and not self._keywords and search.suits(config):
            self._generate = partial(search.generate, self.model)
        else:
            self._generate = partial(generate, synced_gpus=False, **self._keywords)
        room = config.max_new_tokens or 0
        target = targets.table.column_names[0]
        self.prompter = Prompter(self.tokenizer, self.model.config, prompt, max_length, room, target=target, chat=chat)
        # A chat model's answer is whole or is none, unless the user has set a limit.
        self._ends: list[int] = []
        if self.prompter.is_chat:
            ends = np.append(config.eos_token_id or [], end_of_answer(self.tokenizer) or [])
            config.eos_token_id = np.unique(ends).astype(int).tolist() or None
            self._ends = [] if "max_new_tokens" in (options or {}) else ends.astype(int).tolist()
        self._batcher = Batcher(devices.token_budget(self.model.device))

    def settings(self) -> WriterSettings:
        return WriterSettings(
            model=self.name,
            weights=self.weights,
            prompt=self.prompter.prompt,
            max_length=self.prompter.max_length,
            dtype=devices.dtype_name(self.model.dtype),
            chat=self.prompter.is_chat if self.tokenizer.chat_template else None,
            options=self.options,
        )

    def __call__(self, sources: Rows) -> pa.Table:
        """For each source its `candidates`, best first, and whether it `was_cut` to fit."""
        tokens = devices.chunk_tokens(self.model.device) * 4 // 5  # so that a misjudged chunk still fits its batches
        chunks = chunks_by_length(sources, tokens, self.prompter.max_length, _COST_OF_A_BEAM * self._beams)
        return run_chunks(self._chunk, sources, chunks, sharing=self._sharing())

    def _sharing(self) -> Sharing:
        settings = (
            _VERSION,
            self.prompter.prompt,
            self.prompter.is_chat,
            self.prompter.max_length,
            self.seed,
            self.candidates,
        )
        configs = [self.model.config.to_diff_dict(), self.model.generation_config.to_dict()]
        key = digest(settings, configs, Hasher.hash(self._keywords), tokenizer_digest(self.tokenizer))
        return Sharing("Generating", key, digest(self.weights, str(self.model.dtype)), resumable=True)

    def _chunk(self, table: pa.Table) -> pa.Table:
        prompts = prompts_of(table.column(0))
        inputs, was_cut = self.prompter(prompts)
        copies = self._beams if self.prompter.continues else 1  # a decoder-only model holds the prompt once a beam
        costs = [len(ids) * copies + _COST_OF_A_BEAM * self._beams for ids in inputs]
        device = self.model.device
        with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
            # Seeded by the chunk, so that samples are the same whichever process draws them.
            devices.seed_device(device, xxhash.xxh32_intdigest(plain_text(prompts[0]).encode(), self.seed))
            candidates = self._batcher.run(lambda batch: self._batch([inputs[row] for row in batch]), costs)
        return pa.table({"candidates": pa.array(candidates, pa.list_(pa.string())), "was_cut": was_cut})

    def _batch(self, inputs: list[list[int]]) -> list[list[str]]:
        continues = self.prompter.continues
        ids = pad(inputs, self._padding, left=continues).to(self.model.device)
        mask = attention_mask(inputs, left=continues).to(self.model.device)
        outputs = self._generate(input_ids=ids, attention_mask=mask)
        sequences = getattr(outputs, "sequences", outputs)
        written = sequences[:, ids.shape[1] :] if continues else sequences
        texts = [text.strip() for text in self.tokenizer.batch_decode(written, skip_special_tokens=True)]
        if self._ends:
            has_ended = torch.isin(written.cpu(), torch.tensor(self._ends)).any(1).tolist()
            texts = [text if is_whole else "" for text, is_whole in zip(texts, has_ended)]
        if continues and not self.prompter.is_chat:  # a model that never learned to stop goes on to the next paragraph
            texts = [text.partition("\n")[0].strip() for text in texts]
        return [texts[start : start + self.candidates] for start in range(0, len(texts), self.candidates)]


def _with_defaults(given: Mapping[str, object], candidates: int, new_tokens: int) -> dict[str, object]:
    """The user's options, else Glazkova's five beams. A `GenerationConfig` is spelled out, for its beams."""
    options = dict(given)
    config = options.pop("generation_config", None)
    if isinstance(config, GenerationConfig):
        no_options = ("_", "transformers_version", "num_return_sequences")
        options = {
            name: value for name, value in config.to_diff_dict().items() if not name.startswith(no_options)
        } | options
    beams = 1 if options.get("do_sample") else max(CANDIDATES, candidates)
    return {"num_beams": beams, "do_sample": False, "max_new_tokens": new_tokens} | options


def _configure(config: GenerationConfig, options: Mapping[str, object], padding: int) -> dict[str, object]:
    """Set the options that belong in the config, and return the others."""
    if config.pad_token_id is None:
        config.pad_token_id = padding
    config.max_length = None  # `generate` warns at every call when both limits are set
    others = {}
    for name, value in options.items():
        if name in vars(config):
            setattr(config, name, value)
        else:
            others[name] = value
    return others


def _room_for(targets: Rows, tokenizer: PreTrainedTokenizerBase) -> int:
    """The new tokens that suffice for all but the very longest of these targets."""
    by_size = np.argsort(targets.sizes, kind="stable")
    near_99th_percentile = by_size[: int(len(targets) * 0.99) + 1][-32:]
    texts = as_text(targets.take(near_99th_percentile).column(0)).to_pylist() or [""]
    length = max(map(len, tokenizer(texts, verbose=False)["input_ids"]))
    return int(np.clip(length * 1.25, _FEWEST_NEW_TOKENS, _MOST_NEW_TOKENS))
