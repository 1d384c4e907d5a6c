"""Cheaper training steps for a classifier."""

import torch
from transformers import BertForSequenceClassification, PreTrainedModel


def freeze_lower_half(model: PreTrainedModel) -> None:
    """Hold the embeddings and the lower layers fixed, with no dropout. The backward pass then stops halfway.

    A model that is not laid out as BERT is stays as it is.
    """
    parts = dict(model.base_model.named_modules())
    layers = parts.get("encoder.layer")
    if not isinstance(layers, torch.nn.ModuleList) or "embeddings" not in parts:
        return
    frozen = torch.nn.ModuleList([parts["embeddings"], *layers[: len(layers) // 2]])
    frozen.requires_grad_(False)
    for module in frozen.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0


def skip_unread_tokens(model: PreTrainedModel) -> None:
    """BERT's head reads the first token alone, so after the last attention nothing need be computed for the others."""
    if isinstance(model, BertForSequenceClassification) and not model.config.chunk_size_feed_forward:
        model.bert.encoder.layer[-1].attention.register_forward_hook(_first_token)


def _first_token(
    attention: torch.nn.Module, inputs: object, outputs: tuple[torch.Tensor, ...]
) -> tuple[torch.Tensor, ...]:
    states, *rest = outputs
    return states[:, :1], *rest
