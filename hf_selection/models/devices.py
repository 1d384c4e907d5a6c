"""The device and the precision that a model runs in."""

import torch
from accelerate.utils import parse_flag_from_env
from transformers import PreTrainedConfig

from hf_selection.runtime import processes

WIDE = 128  # below this width matrix products are not where the time goes


def default_device() -> torch.device:
    """This process's accelerator, or the CPU."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if accelerator is None or parse_flag_from_env("ACCELERATE_USE_CPU"):
        return torch.device("cpu")
    if processes.count() == 1:
        return accelerator
    if accelerator.type == "mps":  # it has no collectives, so each process would train a model of its own
        return torch.device("cpu")
    return torch.device(accelerator.type, processes.local_rank() % torch.accelerator.device_count())


def has_bf16(device: torch.device) -> bool:
    """Whether the hardware computes in bf16 itself. Emulation is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    cpu_has_bf16 = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    return device.type == "cpu" and cpu_has_bf16()


def choose_dtype(
    dtype: str | torch.dtype, config: PreTrainedConfig, own: torch.dtype, device: torch.device
) -> torch.dtype:
    """The precision that `dtype` names. "auto" is bf16 where that is faster, and else the model's `own`."""
    if dtype == "auto":
        is_wide = getattr(config.get_text_config(), "hidden_size", 0) >= WIDE
        return torch.bfloat16 if own == torch.float32 and is_wide and has_bf16(device) else own
    chosen = getattr(torch, dtype, None) if isinstance(dtype, str) else dtype
    if not isinstance(chosen, torch.dtype) or not chosen.is_floating_point:
        raise ValueError(f"dtype must be 'auto', 'float32', 'bfloat16' or 'float16', not {dtype!r}.")
    return chosen


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def seed_device(device: torch.device, seed: int) -> None:
    """Seed one device's generator. `torch.manual_seed` would reset those of all the others too."""
    if device.type == "cpu":
        torch.default_generator.manual_seed(seed)
    else:
        state = torch.Generator(device).manual_seed(seed).get_state()
        torch.get_device_module(device).set_rng_state(state, device)


def token_budget(device: torch.device) -> int:
    """The tokens in one batch. A CPU is fastest while a batch stays in its cache; a GPU wants far more."""
    return 4096 if device.type == "cpu" else 65536


def chunk_tokens(device: torch.device) -> int:
    """The tokens in one chunk, which is what a process takes at a time and what a kill can lose."""
    return token_budget(device) * (1 if device.type == "cpu" else 4)
