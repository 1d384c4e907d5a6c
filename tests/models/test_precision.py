"""The half-precision path, on models that are wide enough to take it."""

import accelerate
import pytest
import tiny
import torch
import transformers

import hf_selection as hfs
from hf_selection.models import devices
from hf_selection.models.beams import FOLDABLE, share_cross_attention
from hf_selection.models.digests import model_digest
from hf_selection.models.inference import working_copy
from hf_selection.models.training import use_one_gpu

FAMILIES = [
    *(("Seq2SeqLM", kind) for kind in [*sorted(FOLDABLE), "umt5", "nllb-moe"]),
    *(("CausalLM", kind) for kind in ("gpt2", "llama", "xglm")),
]


@pytest.mark.parametrize(("task", "kind"), FAMILIES)
def test_every_family_generates_in_bf16_by_default(monkeypatch, task, kind):
    monkeypatch.setattr(devices, "has_bf16", lambda device: True)
    model = tiny.wide(task, kind)
    result = hfs.augment_with_generated(
        tiny.pairs(3), model, tiny.tokenizer(), on_unsupported="replace", max_new_tokens=3
    )
    assert result["generated"][:] == [True, False, False]
    assert "dtype='bfloat16'" in hfs.report(result).html.replace("&#39;", "'")
    assert model.dtype == torch.float32


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(("task", "kind"), FAMILIES)
def test_the_copy_computes_as_the_model_loaded_in_that_precision(tmp_path, task, kind, dtype):
    model = tiny.wide(task, kind)
    model.save_pretrained(tmp_path)
    loaded, copied = type(model).from_pretrained(tmp_path, dtype=dtype), working_copy(model, dtype)
    assert [weight.dtype for weight in copied.parameters()] == [weight.dtype for weight in loaded.parameters()]
    inputs = {"input_ids": torch.tensor([[5, 6, 7]]), "labels": torch.tensor([[8, 9, 2]])}
    with torch.inference_mode():
        torch.testing.assert_close(copied(**inputs).logits, loaded(**inputs).logits, atol=0.05, rtol=0.05)


def test_beams_share_nothing_under_flash_attention():
    model = tiny.model("Seq2SeqLM", "bart")
    model.config._attn_implementation_internal = "flash_attention_2"
    share_cross_attention(model, 4)
    assert not any(module._forward_pre_hooks for module in model.modules())


def test_private_functions_of_torch_may_be_missing(monkeypatch):
    monkeypatch.delattr(torch.cpu, "_is_avx512_bf16_supported")
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    copied = working_copy(tiny.wide("CausalLM", "llama"), "auto")
    assert copied(torch.tensor([[5]])).logits.dtype == torch.float32


def test_offloaded_weights_count_in_the_digest(tmp_path):
    def digests(seed):
        model = tiny.model("CausalLM", "llama", seed)
        return model_digest(model), model_digest(accelerate.disk_offload(model, tmp_path / str(seed), "cpu"))

    first, second = digests(0), digests(1)
    assert first[0] == first[1] != second[0] == second[1]


def test_a_command_on_several_gpus_uses_one_and_says_so(tmp_path, caplog):
    arguments = transformers.TrainingArguments(tmp_path, per_device_train_batch_size=4, use_cpu=True)
    arguments._n_gpu = 2
    assert arguments.train_batch_size == 8
    use_one_gpu(arguments)
    assert arguments.train_batch_size == 4 and "1 of 2 GPUs" in caplog.text
