"""Undocumented behaviour of our libraries that we rely on. A failure here names what changed."""

import inspect

import oracle
import pytest
import tiny
import torch
import transformers
from accelerate import Accelerator, DataLoaderConfiguration, skip_first_batches
from accelerate.state import AcceleratorState
from accelerate.utils import concatenate, send_to_device
from datasets import concatenate_datasets
from torch.utils.data import DataLoader
from torch.utils.data._utils.pin_memory import pin_memory
from transformers.trainer_callback import CallbackHandler

from hf_selection.tracking import caller


class Parcel:
    def to(self, device, non_blocking=False):
        return "opened"

    def pin_memory(self):
        return "pinned"


def test_any_object_with_the_methods_is_moved_and_pinned():
    assert (send_to_device(Parcel(), "cpu"), pin_memory(Parcel())) == ("opened", "pinned")


@pytest.mark.parametrize("dispatch", [False, True])
def test_a_prepared_loader_and_its_resumed_copy_read_from_the_base_loader(dispatch):
    AcceleratorState._reset_state(True)
    loader = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(dispatch_batches=dispatch)).prepare(
        DataLoader([1, 2, 3, 4], 2)
    )
    vars(loader.base_dataloader).update(dataset=[5, 6, 7, 8], collate_fn=lambda rows: -torch.tensor(rows))
    vars(loader.base_dataloader)["batch_sampler"] = [[3, 2], [1, 0]]
    loader.slice_fn = lambda batch, *_, **__: batch * 10
    scale = 10 if dispatch else 1
    assert [(batch / scale).tolist() for batch in loader] == [[-8, -7], [-6, -5]]
    assert [(batch / scale).tolist() for batch in skip_first_batches(loader, 1)] == [[-6, -5]]


def test_concatenate_takes_its_keys_from_the_first_batch():
    assert list(concatenate([{"a": torch.ones(1)}, {"b": None, "a": torch.ones(1)}])) == ["a"]


def test_the_handler_calls_callbacks_and_their_extra_state_comes_back(tmp_path):
    class Probe(transformers.TrainerCallback):
        def on_train_begin(self, args, state, control, **_):
            found.append(state.stateful_callbacks.get("probe"))
            state.stateful_callbacks["probe"] = "kept"
            assert isinstance(inspect.currentframe().f_back.f_locals["self"], CallbackHandler)

    found = []
    for steps in (1, 2):
        oracle.trainer(tmp_path, callbacks=[Probe()], max_steps=steps, save_strategy="steps").train(
            resume_from_checkpoint=steps == 2
        )
    assert found == [None, "kept"]


def test_generate_asks_a_model_to_reorder_its_own_cache():
    model, calls = tiny.model("Seq2SeqLM", "bart"), []
    model._reorder_cache = lambda cache, order: calls.append(len(order)) or cache
    model.generate(torch.tensor([[5, 6]]), num_beams=3, max_new_tokens=2)
    assert calls[0] == 3


def test_datasets_hands_map_its_arrow_table_and_keeps_a_shuffle_apart():
    rows = tiny.pairs(3).select([2, 0])
    assert (rows._indices.column(0).to_pylist(), rows.data.num_rows) == ([2, 0], 3)
    assert rows.map(lambda batch: {"n": [len(batch.pa_table) + len(batch.keys_to_format)] * 2}, batched=True)["n"][
        :
    ] == [4, 4]


def test_a_callback_finds_its_trainer_and_checkpoint_and_can_stand_in_for_saving_the_state(tmp_path):
    class Probe(transformers.TrainerCallback):
        def on_train_begin(self, args, state, control, **_):
            found.append(
                (caller.calling(transformers.Trainer), caller.resumed_checkpoints()[:1], caller.trial_folder())
            )
            save = state.save_to_json
            state.save_to_json = lambda path: saved.append(sorted(tmp_path.glob("checkpoint-*"))) or save(path)

    found, saved = [], []
    for steps in (1, 2):
        trainer = oracle.trainer(
            tmp_path, callbacks=[Probe()], max_steps=steps, save_strategy="steps", save_total_limit=1
        )
        trainer.train(resume_from_checkpoint=steps == 2)
    assert found[1] == (trainer, [tmp_path / "checkpoint-1"], str(tmp_path))
    assert len(saved[1]) == 2  # before the older checkpoint is deleted


def test_private_parts_of_datasets():
    rows = tiny.pairs(3)
    assert rows._fingerprint != rows.shuffle(seed=0)._fingerprint
    assert rows.to_iterable_dataset().with_format("numpy")._formatting.format_type == "numpy"
    assert len(concatenate_datasets([rows, rows]).data.blocks) >= 1


def test_private_parts_of_torch():
    assert isinstance(torch.cpu._is_avx512_bf16_supported(), bool)
    if torch.backends.mkldnn.is_available():
        product = torch.ops.mkldnn._linear_pointwise(torch.ones(1, 2), torch.ones(3, 2), None, "none", [], "")
        assert product.tolist() == [[2, 2, 2]]
    loader = DataLoader([1], num_workers=1, persistent_workers=True)
    assert list(loader) and loader._iterator is not None


def test_private_parts_of_a_model():
    model = tiny.model("Seq2SeqLM", "t5")
    assert model.config._attn_implementation in ("eager", "sdpa")
    assert "wo" in model._keep_in_fp32_modules and not model._keep_in_fp32_modules_strict
