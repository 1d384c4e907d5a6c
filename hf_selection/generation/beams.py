"""Letting a row's beams share one copy of its cross-attention keys and values.

`generate` repeats the encoder's output for each beam, so every decoder layer projects the same keys and values once per
beam, and copies them again at each step. Cross-attention treats each query position by itself. A row's beams can
therefore be handed to it as extra positions of a single row, which gives the same result with none of that work.
"""

import inspect
from typing import Any

import torch

# Architectures whose attention modules the tests show to fold correctly. Any other runs as it is.
FOLDABLE = {"bart", "mbart", "marian", "pegasus", "m2m_100", "blenderbot", "plbart", "t5", "mt5"}


def share_cross_attention(model: Any, beams: int) -> None:
    """Fit a model, which must be our own copy, to generate with this many sequences a row."""
    base = model.get_base_model() if hasattr(model, "get_base_model") else model
    if beams == 1 or base.config.model_type not in FOLDABLE or not base.config.is_encoder_decoder:
        return
    settings = base.generation_config
    if settings.cache_implementation not in (None, "dynamic") or settings.use_cache is False:
        return

    def fold(_: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        kwargs = dict(kwargs)
        queries = args[0] if args else kwargs.pop("hidden_states")
        kwargs["key_value_states"] = kwargs["key_value_states"][::beams]
        for name in ("attention_mask", "mask"):
            if (mask := kwargs.get(name)) is not None:
                kwargs[name] = mask[::beams, :, :1] if mask.ndim == 4 else mask[::beams]
        return (queries.reshape(len(queries) // beams, -1, queries.shape[-1]), *args[1:]), kwargs

    def unfold(_: torch.nn.Module, __: Any, outputs: tuple[Any, ...]) -> tuple[Any, ...]:
        attended = outputs[0]
        return attended.reshape(len(attended) * beams, -1, attended.shape[-1]), *outputs[1:]

    for name, module in base.get_decoder().named_modules():
        is_cross = name.endswith((".encoder_attn", ".EncDecAttention"))
        if is_cross and "key_value_states" in inspect.signature(module.forward).parameters:
            module.register_forward_pre_hook(fold, with_kwargs=True)
            module.register_forward_hook(unfold)
            base._reorder_cache = _reorder_self_attention  # `generate` calls this, where a model has it


def _reorder_self_attention(cache: Any, order: torch.Tensor) -> Any:
    cache.self_attention_cache.reorder_cache(order)
    return cache
