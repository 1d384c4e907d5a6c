from pathlib import Path

import pytest
import tiny
import torch

import hf_selection as hfs
from hf_selection.models import shortcuts
from hf_selection.models.checkpoint import POOLING_FILE


def after_a_backward_pass(model):
    inputs = tiny.tokenizer()(["w1 w2 w3 w4 w5", "w6 w7"], padding=True, return_tensors="pt")
    outputs = model(**inputs, labels=torch.tensor([0, 1]))
    outputs.loss.backward()
    return outputs.logits, {name: weight.grad for name, weight in model.named_parameters() if weight.grad is not None}


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_skipping_unread_tokens_changes_no_logit_and_no_gradient(attention):
    stock, ours = (tiny.model(num_hidden_layers=2, attn_implementation=attention).eval() for _ in range(2))
    shortcuts.skip_unread_tokens(ours)
    widths = []
    ours.bert.encoder.layer[-1].intermediate.register_forward_pre_hook(lambda _, args: widths.append(args[0].shape[1]))
    torch.testing.assert_close(after_a_backward_pass(ours), after_a_backward_pass(stock))
    assert widths == [1]


def test_only_the_upper_half_and_the_head_are_trained():
    model = tiny.model(num_hidden_layers=4)
    shortcuts.freeze_lower_half(model)
    _, gradients = after_a_backward_pass(model)
    frozen = "bert.embeddings", "bert.encoder.layer.0", "bert.encoder.layer.1"
    assert set(gradients) == {name for name, _ in model.named_parameters() if not name.startswith(frozen)}


def test_another_kind_of_model_is_trained_whole():
    model = tiny.model(kind="gpt2")
    shortcuts.skip_unread_tokens(model)
    shortcuts.freeze_lower_half(model)
    assert all(weight.requires_grad for weight in model.parameters())


@pytest.mark.parametrize("is_sentence_encoder", [False, True])
def test_track_freezes_a_sentence_encoder_and_no_other_model(tmp_path, monkeypatch, is_sentence_encoder):
    folder = tiny.saved(tmp_path / "model")
    if is_sentence_encoder:
        Path(folder, POOLING_FILE).parent.mkdir()
        Path(folder, POOLING_FILE).write_text("{}")
    frozen = []
    monkeypatch.setattr(shortcuts, "freeze_lower_half", frozen.append)
    hfs.track(tiny.labelled(16), model=folder, epochs=1)
    assert len(frozen) == is_sentence_encoder
