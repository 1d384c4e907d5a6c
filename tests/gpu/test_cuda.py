"""What only CUDA can show: `make test-gpu`."""

import os
from pathlib import Path

import datasets
import oracle
import peft
import pytest
import tiny
import torch
import transformers

import hf_selection as hfs
from hf_selection.models.beams import FOLDABLE
from hf_selection.models.inference import working_copy

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
two_devices = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
VISIBLE = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0,1")}
SCRIPTS = Path(__file__).parents[1] / "scripts"


def titles(model, rows=None, **options):
    options = {"on_unsupported": "replace", "max_new_tokens": 4} | options
    result = hfs.augment_with_generated(rows or tiny.pairs(), model, tiny.tokenizer(), **options)
    assert any(result["generated"])
    return result["title"][:]


def tracked(folder, rows=None, model=None, gpus=1, **arguments):
    callback = hfs.ForgettingCallback()
    trainer = oracle.trainer(folder, rows, model, [callback], use_cpu=False, **arguments)
    trainer.args._n_gpu = gpus
    trainer._train_batch_size = trainer.args.train_batch_size
    trainer.train()
    oracle.assert_agrees(callback, trainer.looks, rows)
    return trainer


@pytest.mark.parametrize("dtype", ["auto", "float32", "bfloat16", "float16"])
@pytest.mark.parametrize(("task", "kind"), [*(("Seq2SeqLM", kind) for kind in sorted(FOLDABLE)), ("CausalLM", "xglm")])
def test_every_family_generates_in_every_dtype(task, kind, dtype):
    model = tiny.wide(task, kind)
    assert len(titles(model, dtype=dtype)) == 23
    assert (model.device.type, model.dtype) == ("cpu", torch.float32)


def test_titles_and_scores_equal_those_on_the_cpu(monkeypatch, models):
    def results():
        scored = hfs.score(
            tiny.pairs(),
            hfs.Entailment(model=models["nli"]),
            hfs.Covariance("abstract", model=models["nli"], encoder=True),
            hfs.Similarity(model=models["nli"]),
            hfs.Likelihood("abstract", "title", models["llama"]),
        )
        columns = "entailment", "covariance", "similarity", "source_gain", "target_loss"
        return titles(tiny.model("Seq2SeqLM", "bart")), [value for name in columns for value in scored[name]]

    monkeypatch.setattr(datasets.fingerprint, "_CACHING_ENABLED", False)
    on_gpu = results()
    monkeypatch.setenv("ACCELERATE_USE_CPU", "true")
    assert results() == (on_gpu[0], pytest.approx(on_gpu[1], abs=1e-3))


def test_a_model_that_we_move_to_the_device_fetches_no_kernels(models):
    model = transformers.AutoModelForCausalLM.from_pretrained(models["llama"]).train()
    had_kernels = model.use_kernels
    assert not working_copy(model, "auto").use_kernels
    assert model.use_kernels == had_kernels


def test_the_command_trains_and_generates_offline(tmp_path, python, models):
    tiny.pairs().to_json(tmp_path / "rows.jsonl")
    curate = "curate", tmp_path / "rows.jsonl", "--out", tmp_path / "out", "--on-unsupported", "replace"
    offline = VISIBLE | {"HF_HUB_OFFLINE": "1"}
    result = python("-m", "hf_selection", *curate, "--regenerate", models["llama"], variables=offline)
    assert "one GPU" in result.stderr
    assert any(datasets.load_dataset(str(tmp_path / "out"), split="train")["generated"])


@pytest.mark.parametrize("arguments", [{}, {"bf16": True}, {"fp16": True}, {"dataloader_num_workers": 2}])
def test_tracking_in_every_precision_with_pinned_memory(tmp_path, arguments):
    tracked(tmp_path, **arguments)


def test_tracking_through_steps_that_fp16_skips(tmp_path):
    model = tiny.model(num_labels=3, initializer_range=1.0)
    scaler = tracked(tmp_path, model=model, fp16=True).accelerator.scaler
    assert scaler.get_scale() < 2**16  # where it starts; each overflow halves it


def test_tracking_under_cuda_graphs(tmp_path, monkeypatch):
    """A replayed graph writes its logits over those of the step before."""
    for name, value in {"BACKEND": "NO", "MODE": "default"}.items():  # so that what the Trainer sets is undone
        monkeypatch.setenv(f"ACCELERATE_DYNAMO_{name}", value)
    tracked(tmp_path, oracle.rows(length=4), torch_compile_mode="reduce-overhead", dataloader_drop_last=True)


@pytest.mark.parametrize("task", ["SequenceClassification", "CausalLM"])
def test_recording_a_batch_does_not_wait_for_the_device(task):
    rows = oracle.rows(lambda ids, _: ids) if task == "CausalLM" else oracle.rows()
    batch = {name: values.cuda() for name, values in oracle.collate(rows.to_list()).items()}
    outputs, tracker = tiny.model(task, "gpt2", num_labels=3).cuda()(**batch), hfs.Tracker(len(rows))
    ids = torch.arange(len(rows), device="cuda")
    tracker.update(ids, outputs, batch["labels"])  # the first is checked at once
    torch.cuda.set_sync_debug_mode("error")
    try:
        tracker.update(ids, outputs, batch["labels"])
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert set(tracker.add_columns(rows)["times_seen"]) == {2}


def test_tracking_in_two_processes_on_one_device(tmp_path, python):
    result = python(SCRIPTS / "training_on_one_gpu.py", tmp_path, processes=2, variables=VISIBLE)
    assert result.stdout.count("agreed") == 2


def test_running_out_of_memory_halves_the_batch():
    model, rows = tiny.wide("Seq2SeqLM", "bart").cuda(), tiny.pairs(3000)
    torch.cuda.reset_peak_memory_stats()
    titles(model, rows)
    allowed = torch.cuda.max_memory_allocated() * 2 / 3
    torch.cuda.empty_cache()
    failures = torch.cuda.memory_stats()["num_ooms"]
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        assert len(titles(model, rows)) == 3000
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_stats()["num_ooms"] > failures


def test_a_4_bit_model_is_tracked_and_generates(tmp_path):
    pytest.importorskip("bitsandbytes")
    tiny.wide("CausalLM", "llama").save_pretrained(tmp_path / "model")
    quantization = transformers.BitsAndBytesConfig(load_in_4bit=True)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path / "model", quantization_config=quantization, use_kernels=False
    )
    model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM"))
    rows = oracle.rows(lambda ids, _: ids)
    tracked(tmp_path, rows, model, gpus=torch.cuda.device_count(), judge=oracle.judge_next_tokens)
    assert len(titles(model)) == 23


@two_devices
def test_tracking_under_data_parallel(tmp_path):
    tracked(tmp_path, gpus=2)


@two_devices
@pytest.mark.parametrize("options", [[], ["--shard"]])
def test_the_command_over_nccl(tmp_path, python, models, options):
    tiny.pairs().to_json(tmp_path / "rows.jsonl")
    curate = "curate", tmp_path / "rows.jsonl", "--out", tmp_path / "out", "--on-unsupported", "replace"
    result = python(
        "-m", "hf_selection", *curate, "--regenerate", models["llama"], *options, processes=2, variables=VISIBLE
    )
    assert "2 GPU processes" in result.stderr
    assert any(datasets.load_dataset(str(tmp_path / "out"), split="train")["generated"])
