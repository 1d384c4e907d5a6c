"""Letting a row's beams share one copy of its cross-attention keys and values.

`generate` repeats the encoder's output for each beam, so every decoder layer projects the same keys and values once per
beam, and copies them again at each step. Cross-attention treats each query position by itself. A row's beams can
therefore be handed to it as extra positions of a single row, which gives the same result with none of that work.
"""

import inspect
from functools import partial

import torch
from torch import Tensor
from transformers import EncoderDecoderCache, PreTrainedModel

# Architectures whose attention modules the tests show to fold correctly. Any other runs as it is.
FOLDABLE = {"bart", "mbart", "marian", "pegasus", "m2m_100", "blenderbot", "plbart", "t5", "mt5"}
# FlashAttention takes the mask of the keys for that of the queries, whose number folding changes.
_FOLDABLE_ATTENTION = ("eager", "sdpa")

_Arguments = tuple[Tensor, ...]
_Keywords = dict[str, Tensor]


def share_cross_attention(model: PreTrainedModel, beams: int) -> bool:
    """Fit a model, which must be our own copy, to generate with this many sequences a row. False if it cannot be."""
    base = getattr(model, "get_base_model", lambda: model)()  # under an adapter
    if beams == 1 or not _can_fold(base):
        return False
    is_shared = False
    for name, module in base.get_decoder().named_modules():
        is_cross_attention = name.endswith((".encoder_attn", ".EncDecAttention"))
        if is_cross_attention and "key_value_states" in inspect.signature(module.forward).parameters:
            module.register_forward_pre_hook(partial(_fold, beams), with_kwargs=True)
            module.register_forward_hook(partial(_unfold, beams))
            base._reorder_cache = _reorder_self_attention  # `generate` calls this, where a model has it
            is_shared = True
    return is_shared


def _can_fold(model: PreTrainedModel) -> bool:
    config = model.config
    settings = model.generation_config
    is_known = config.model_type in FOLDABLE and config.is_encoder_decoder
    has_plain_cache = settings.cache_implementation in (None, "dynamic") and settings.use_cache is not False
    return is_known and has_plain_cache and getattr(config, "_attn_implementation", None) in _FOLDABLE_ATTENTION


def _fold(beams: int, _: torch.nn.Module, args: _Arguments, kwargs: _Keywords) -> tuple[_Arguments, _Keywords]:
    kwargs = dict(kwargs)
    queries = args[0] if args else kwargs.pop("hidden_states")
    kwargs["key_value_states"] = kwargs["key_value_states"][::beams]
    for name in ("attention_mask", "mask"):
        mask = kwargs.get(name)
        if mask is not None:
            kwargs[name] = mask[::beams, :, :1] if mask.ndim == 4 else mask[::beams]
    folded = queries.reshape(len(queries) // beams, -1, queries.shape[-1])
    return (folded, *args[1:]), kwargs


def _unfold(beams: int, _: torch.nn.Module, __: _Arguments, outputs: _Arguments) -> _Arguments:
    attended = outputs[0]
    return attended.reshape(len(attended) * beams, -1, attended.shape[-1]), *outputs[1:]


def _reorder_self_attention(cache: EncoderDecoderCache, order: torch.LongTensor) -> EncoderDecoderCache:
    cache.self_attention_cache.reorder_cache(order)
    return cache
