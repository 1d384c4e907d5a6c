"""Digests of what decides a model's outputs."""

import torch
import xxhash
from accelerate.utils import align_module_device
from transformers import PreTrainedTokenizerBase

from hf_selection.data.digests import digest

# What PEFT changes in a layer when adapters are chosen, scaled, merged or turned off. No weight shows it.
_ADAPTER_SWITCHES = ("active_adapter", "disable_adapters", "merged_adapters", "scaling", "has_active_enabled_adapter")


def model_digest(model: torch.nn.Module) -> str:
    """A digest of the weights, offloaded ones included, and of which adapters are in use."""
    hasher = xxhash.xxh3_128()
    for prefix, module in model.named_modules():
        switches = {name: getattr(module, name) for name in _ADAPTER_SWITCHES if _has_setting(module, name)}
        hasher.update(digest(prefix, switches).encode() if switches else prefix.encode())
        with align_module_device(module):  # this fetches offloaded weights, and moves no others
            for tensor in [*module.parameters(recurse=False), *module.buffers(recurse=False)]:
                if not tensor.is_meta:
                    hasher.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
    return hasher.hexdigest()


def _has_setting(module: torch.nn.Module, name: str) -> bool:
    return hasattr(module, name) and not callable(getattr(module, name))


def tokenizer_digest(tokenizer: PreTrainedTokenizerBase) -> str:
    backend = getattr(tokenizer, "backend_tokenizer", None)
    return digest(backend.to_str() if backend else sorted(tokenizer.get_vocab().items()))
