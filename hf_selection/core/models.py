"""Running a model for inference without touching the caller's: device, precision, identity, batches and memory."""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
import xxhash
from accelerate.utils import extract_model_from_parallel
from accelerate.utils.memory import clear_device_cache, should_reduce_batch_size

from hf_selection.core import processes
from hf_selection.core.rows import Rows

T = TypeVar("T")
_BYTES_A_TOKEN = 5
_WIDE = 128  # below this width matrix products are not where the time goes


def default_device() -> torch.device:
    if shared := processes.state():
        return shared.device
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def has_bf16(device: torch.device) -> bool:
    """Whether the hardware computes in bf16 itself. Emulation is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def choose_dtype(dtype: str | torch.dtype, config: Any, own: torch.dtype, device: torch.device) -> torch.dtype:
    if dtype == "auto":
        wide = getattr(config.get_text_config(), "hidden_size", 0) >= _WIDE
        return torch.bfloat16 if own == torch.float32 and wide and has_bf16(device) else own
    chosen = getattr(torch, dtype, None) if isinstance(dtype, str) else dtype
    if not isinstance(chosen, torch.dtype) or not chosen.is_floating_point:
        raise ValueError(f"dtype must be 'auto', 'float32', 'bfloat16' or 'float16', not {dtype!r}.")
    return chosen


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def working_copy(model: Any, dtype: str | torch.dtype) -> Any:
    """A copy in evaluation mode on the fastest device, which shares every weight that needs no conversion."""
    model = extract_model_from_parallel(model, keep_torch_compile=False)
    placed = getattr(model, "is_quantized", False) or len(set(getattr(model, "hf_device_map", {}).values())) > 1
    device = default_device() if model.device.type == "cpu" else model.device
    chosen = choose_dtype(dtype, model.config, model.dtype, device)
    memo: dict[int, Any] = {id(buffer): buffer if placed else buffer.to(device) for buffer in model.buffers()}
    for weight in model.parameters():
        if placed:
            memo[id(weight)] = weight
        else:
            kind = chosen if weight.is_floating_point() and chosen != model.dtype else weight.dtype
            memo[id(weight)] = torch.nn.Parameter(weight.detach().to(device, kind), requires_grad=False)
    # A Trainer with mixed precision leaves `forward` wrapped in autocast, which would override the chosen precision.
    return for_inference(extract_model_from_parallel(copy.deepcopy(model, memo), keep_fp32_wrapper=False))


def for_inference(model: Any) -> Any:
    """Our own model in evaluation mode, with its fp32 products on a CPU sent to oneDNN.

    torch sends them to MKL, which on AMD processors takes two to three times as long. bf16 goes to oneDNN anyway.
    """
    if model.device.type == "cpu" and torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available():
        for layer in model.modules():
            plain = type(layer) is torch.nn.Linear and "forward" not in vars(layer)
            if plain and layer.weight.dtype == torch.float32 and layer.in_features >= _WIDE:
                layer.forward = partial(_onednn_linear, layer.weight, layer.bias)
    return model.eval()


def _onednn_linear(weight: torch.Tensor, bias: torch.Tensor | None, inputs: torch.Tensor) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs.contiguous(), weight, bias, "none", [], "")


def weights_digest(model: torch.nn.Module) -> str:
    digest = xxhash.xxh3_128()
    for name, tensor in model.state_dict().items():
        digest.update(name.encode())
        if not tensor.is_meta:  # offloaded to disk
            digest.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy())
    return digest.hexdigest()


def tokenizer_digest(tokenizer: Any) -> str:
    backend = getattr(tokenizer, "backend_tokenizer", None)
    text = backend.to_str() if backend else repr(sorted(tokenizer.get_vocab().items()))
    return xxhash.xxh3_128_hexdigest(text.encode())


def seed_device(device: torch.device, seed: int) -> None:
    """Seed one device's generator. `torch.manual_seed` would reset those of all the others too."""
    if device.type == "cpu":
        torch.default_generator.manual_seed(seed)
    else:
        torch.get_device_module(device).set_rng_state(torch.Generator(device).manual_seed(seed).get_state(), device)


def token_budget(device: torch.device) -> int:
    """The tokens in one batch. A CPU is fastest while a batch stays in its cache; a GPU wants far more."""
    return 4096 if device.type == "cpu" else 65536


def pieces_by_length(rows: Rows, tokens: int, longest: int, overhead: int = 0) -> list[np.ndarray]:
    """Pieces of rows of like length and about `tokens` tokens, the longest first so that memory fails early."""
    order = np.argsort(-rows.sizes, kind="stable")
    costs = np.minimum(rows.sizes[order] / _BYTES_A_TOKEN, longest) + overhead
    size = costs.sum() / math.ceil(costs.sum() / tokens)
    return np.split(order, np.flatnonzero(np.diff((np.cumsum(costs) - costs) // size)) + 1)


def pad(rows: Sequence[Sequence[int]], value: int, *, left: bool = False, width: int = 0) -> torch.Tensor:
    width = max(width, *map(len, rows))
    fills = ([value] * (width - len(row)) for row in rows)
    return torch.tensor([[*fill, *row] if left else [*row, *fill] for row, fill in zip(rows, fills)], dtype=torch.long)


class Batcher:
    """Runs a function on batches within a token budget, and halves the budget for good when memory runs out."""

    def __init__(self, budget: int) -> None:
        self.budget = budget

    def run(
        self, function: Callable[[list[int]], Iterable[T]], costs: Sequence[int], *, alike: bool = False
    ) -> list[T]:
        """The results in row order. `function` takes row numbers; with `alike`, only ones of equal cost together."""
        pending = sorted(range(len(costs)), key=lambda row: -costs[row])
        results: dict[int, T] = {}
        while pending:
            widest = costs[pending[0]]
            group = [row for row in pending if costs[row] == widest] if alike else pending
            parts = math.ceil(len(group) / max(1, self.budget // widest))  # equal parts: no batch of leftovers
            batch = group[: math.ceil(len(group) / parts)]
            try:
                with torch.inference_mode():
                    results.update(zip(batch, function(batch)))
                pending = pending[len(batch) :]
                continue
            except RuntimeError as error:
                is_memory = isinstance(error, torch.OutOfMemoryError) or should_reduce_batch_size(error)
                if len(batch) == 1 or not is_memory:
                    raise
            self.budget = len(batch) // 2 * widest
            clear_device_cache(garbage_collection=True)  # outside the handler, whose traceback holds the tensors
        return [results[row] for row in range(len(costs))]
