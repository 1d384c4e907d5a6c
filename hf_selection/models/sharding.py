"""Models whose weights are divided among processes, by FSDP or DeepSpeed's ZeRO-3."""

import contextlib
import copy
from collections.abc import Iterator

import torch
from accelerate.utils import extract_model_from_parallel
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.fsdp import FSDPModule, FullyShardedDataParallel
from torch.distributed.tensor import DTensor
from transformers import PreTrainedModel
from transformers.initialization import no_init_weights


def is_sharded(model: torch.nn.Module) -> bool:
    is_wrapped = any(isinstance(module, FSDPModule | FullyShardedDataParallel) for module in model.modules())
    return is_wrapped or any(isinstance(weight, DTensor) or _is_zero_3(weight) for weight in model.parameters())


def splits_rows(model: torch.nn.Module) -> bool:
    """Whether several processes work on each row, as under tensor and pipeline parallelism."""
    layout = getattr(getattr(model, "config", None), "distributed_config", None)
    sizes = [getattr(model, "tp_size", None), getattr(layout, "tp_size", None), getattr(layout, "pp_size", None)]
    return any(size is not None and size > 1 for size in sizes)


def whole_model(model: torch.nn.Module) -> PreTrainedModel:
    """The model without wrappers; if it is sharded, a copy on the CPU with all its weights.

    Gathering shards is a collective, so then every process must make this call.

    Raises:
        ValueError: The model is divided in a way that cannot be undone here.
    """
    unwrapped = extract_model_from_parallel(model, keep_torch_compile=False)
    if not is_sharded(model) and not splits_rows(unwrapped):
        return unwrapped
    if splits_rows(unwrapped) or not isinstance(unwrapped, PreTrainedModel):
        raise ValueError(
            "This model is divided by tensor or pipeline parallelism, or is a sharded adapter, and each process needs "
            "a whole one. Save it, and load it again with `from_pretrained` and no `distributed_config`."
        )
    whole = _empty_like(unwrapped)
    targets = whole.state_dict()
    for name, weight in _whole_weights(model, unwrapped):
        targets[name].copy_(weight)
    return whole


def _empty_like(model: PreTrainedModel) -> PreTrainedModel:
    # FSDP2 gives a model a class of its own, which inherits from the original one.
    kinds = [kind for kind in type(model).__mro__ if issubclass(kind, PreTrainedModel)]
    kind = next(kind for kind in kinds if not issubclass(kind, FSDPModule))
    config = copy.deepcopy(model.config)
    vars(config).pop("distributed_config", None)
    with no_init_weights(), torch.random.fork_rng([]):
        empty = kind(config)
    empty.tie_weights()
    if model.can_generate():
        empty.generation_config = copy.deepcopy(model.generation_config)
    return empty.eval()


def _whole_weights(model: torch.nn.Module, unwrapped: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    """One at a time where possible, so that a device never holds them all."""
    if FullyShardedDataParallel.fsdp_modules(model):
        gathered = get_model_state_dict(model, options=StateDictOptions(full_state_dict=True))
        yield from ((name, weight) for name, weight in gathered.items() if isinstance(weight, torch.Tensor))
        return
    for name, weight in unwrapped.state_dict(keep_vars=True).items():
        with _gathered(weight):
            yield name, (weight.full_tensor() if isinstance(weight, DTensor) else weight).detach()


def _gathered(weight: torch.Tensor) -> contextlib.AbstractContextManager[object]:
    if not _is_zero_3(weight):
        return contextlib.nullcontext()
    from deepspeed import zero

    return zero.GatheredParameters([weight])


def local_shards(model: torch.nn.Module) -> list[torch.Tensor]:
    """The memory in which this process holds its part of each weight."""
    for module in model.modules():
        if isinstance(module, FSDPModule):
            module.reshard()  # after an evaluation, the outermost weights are still gathered
    weights = [getattr(weight, "ds_tensor", weight).detach() for weight in model.parameters()]
    return [weight.to_local() if isinstance(weight, DTensor) else weight for weight in weights]


def _is_zero_3(weight: torch.Tensor) -> bool:
    return hasattr(weight, "ds_tensor")
