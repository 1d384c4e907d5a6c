"""Readying a model for inference without touching the caller's."""

import copy
import re
from functools import partial

import torch
from accelerate.utils import extract_model_from_parallel
from transformers import PreTrainedModel

from hf_selection.models.devices import WIDE, choose_dtype, default_device, has_bf16

_MOST_BYTES_COPIED = 1_500_000_000


def working_copy(model: PreTrainedModel, dtype: str | torch.dtype) -> PreTrainedModel:
    """A copy in evaluation mode on the fastest device, which shares every weight that needs no conversion."""
    tensors = [*model.named_parameters(), *model.named_buffers()]
    if _is_placed(model):
        shared = {id(tensor): tensor for _, tensor in tensors}
    else:
        device = default_device() if model.device.type == "cpu" else model.device
        chosen = choose_dtype(dtype, model.config, model.dtype, device)
        shared = {
            id(tensor): _moved(tensor, device, _dtype_for(model, name, tensor, chosen)) for name, tensor in tensors
        }
    copied = copy.deepcopy(model, shared)
    if copied.device != model.device:
        _drop_hub_kernels(copied)
    # A Trainer with mixed precision leaves `forward` wrapped in autocast, which would override the chosen precision.
    return for_inference(extract_model_from_parallel(copied, keep_fp32_wrapper=False))


def _is_placed(model: PreTrainedModel) -> bool:
    """Whether the model's weights must stay where and as they are."""
    devices = set(getattr(model, "hf_device_map", {}).values())
    is_offloaded = any(weight.is_meta for weight in model.parameters())
    return getattr(model, "is_quantized", False) or len(devices) > 1 or is_offloaded


def _drop_hub_kernels(model: torch.nn.Module) -> None:
    """They were chosen for another device, and a change of mode would fetch new ones from the Hub."""
    for part in model.modules():
        if isinstance(part, PreTrainedModel) and part.use_kernels:
            part.use_kernels = False


def _dtype_for(model: PreTrainedModel, name: str, tensor: torch.Tensor, chosen: torch.dtype) -> torch.dtype:
    """The precision that `from_pretrained(dtype=chosen)` would give a tensor."""
    # A table of positions meets the hidden states, and follows them. A vector, such as rotary frequencies, does not.
    is_vector_buffer = not isinstance(tensor, torch.nn.Parameter) and tensor.ndim < 2
    if chosen == model.dtype or not tensor.is_floating_point() or is_vector_buffer:
        return tensor.dtype
    fragile = [*(getattr(model, "_keep_in_fp32_modules_strict", None) or [])]
    if chosen == torch.float16:
        fragile += getattr(model, "_keep_in_fp32_modules", None) or []
    return torch.float32 if any(re.search(pattern.replace("*", ".*"), name) for pattern in fragile) else chosen


def _moved(tensor: torch.Tensor, device: torch.device, dtype: torch.dtype) -> torch.Tensor:
    moved = tensor.detach().to(device, dtype)
    return torch.nn.Parameter(moved, requires_grad=False) if isinstance(tensor, torch.nn.Parameter) else moved


def for_inference(model: PreTrainedModel) -> PreTrainedModel:
    """Our own model in evaluation mode, with its products on a CPU sent straight to oneDNN.

    torch sends those in fp32 to MKL, which on recent AMD processors takes two to three times as long. A small model
    also gets a copy of its weights in oneDNN's own layout, into which they would otherwise be put at every call.
    """
    if model.device.type == "cpu" and _has_onednn_linear():
        dtypes = [torch.float32, torch.bfloat16] if has_bf16(model.device) else [torch.float32]
        is_small = sum(weight.nbytes for weight in model.parameters()) <= _MOST_BYTES_COPIED
        for layer in model.modules():
            if type(layer) is not torch.nn.Linear or "forward" in vars(layer):
                continue
            is_plain = type(layer.weight) is torch.nn.Parameter  # and not quantized
            if is_plain and layer.weight.dtype in dtypes and layer.in_features >= WIDE:
                weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach()) if is_small else layer.weight
                vars(layer)["forward"] = partial(_onednn_linear, weight, layer.bias)
    model.eval()
    return model


def _has_onednn_linear() -> bool:
    has_libraries = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    operators = "_linear_pointwise", "_reorder_linear_weight"
    return has_libraries and all(hasattr(torch.ops.mkldnn, name) for name in operators)


def _onednn_linear(weight: torch.Tensor, bias: torch.Tensor | None, inputs: torch.Tensor) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs.contiguous(), weight, bias, "none", [], "")
