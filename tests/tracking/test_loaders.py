import inspect
import pickle
from concurrent.futures import ThreadPoolExecutor

import oracle
import pytest
import tiny
import torch
import transformers

import hf_selection as hfs


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"gradient_accumulation_steps": 3},
        {"dataloader_drop_last": True},
        {"max_steps": 6},
        {"dataloader_num_workers": 2},
        {"dataloader_num_workers": 2, "dataloader_persistent_workers": True},
        {"dataloader_num_workers": 2, "dataloader_in_order": False},
        {
            "dataloader_num_workers": 1,
            "dataloader_persistent_workers": True,
            "dataloader_multiprocessing_context": "spawn",
        },
        *({"train_sampling_strategy": name} for name in ("sequential", "group_by_length", "batch_rebalance")),
        {"accelerator_config": {"dispatch_batches": True}},
        {"label_smoothing_factor": 0.1},
        {"activation_checkpointing": True},
        {"activation_checkpointing": True, "activation_checkpointing_kwargs": {"use_reentrant": True}},
        {"bf16": True},
        {"eval_strategy": "steps", "eval_steps": 7, "eval_on_start": True, "options": {"eval_dataset": oracle.rows()}},
        {
            "options": {
                "compute_loss_func": lambda outputs, labels, **_: torch.nn.functional.cross_entropy(
                    outputs.logits, labels
                )
            }
        },
        {"options": {"data_collator": transformers.DataCollatorWithPadding(tiny.tokenizer())}},
    ],
    ids=lambda arguments: "-".join(arguments) or "plain",
)
def test_rows_values_and_weights(tmp_path, arguments):
    if unknown := set(arguments) - {"options", *inspect.signature(transformers.TrainingArguments).parameters}:
        pytest.skip(f"this transformers has no {min(unknown)}")
    oracle.check(tmp_path, **arguments)


def test_compile_with_a_full_graph(tmp_path, monkeypatch):
    monkeypatch.setenv("ACCELERATE_DYNAMO_USE_FULLGRAPH", "true")
    monkeypatch.setenv("ACCELERATE_DYNAMO_BACKEND", "NO")  # so that what the Trainer sets is undone
    rows = oracle.rows(length=4)
    oracle.check(tmp_path, lambda: {"dataset": rows}, torch_compile_backend="aot_eager", dataloader_drop_last=True)


class Noisy(torch.utils.data.Dataset):
    """Draws a random number for every row, as augmentation does."""

    rows = oracle.rows().to_list()

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.rows[index] | {"labels": int(torch.randint(3, ()))}


def test_a_list(tmp_path):
    oracle.check(tmp_path, lambda: {"dataset": oracle.rows().to_list()}, raw=oracle.rows())


def test_a_torch_dataset_is_known_only_as_itself(tmp_path):
    dataset = Noisy()
    callback, _ = oracle.check(tmp_path, lambda: {"dataset": dataset})
    with pytest.raises(ValueError, match="not the one that was trained on"):
        callback.add_columns(Noisy())
    with pytest.raises(ValueError, match="check_order=False"):
        callback.add_columns(oracle.rows())
    assert callback.add_columns(oracle.rows(), check_order=False)["loss"][:] == callback.add_columns(dataset)["loss"][:]


def test_a_shuffled_dataset_with_duplicates(tmp_path):
    rows, callback = oracle.rows().select([5, 5, *range(9)]).shuffle(seed=0), hfs.ForgettingCallback()
    (trainer := oracle.trainer(tmp_path, rows, callbacks=[callback], per_device_train_batch_size=1)).train()
    tracked = callback.add_columns(rows)
    assert tracked["times_seen"][:] == [3] * 11
    losses = oracle.expected(trainer.looks)["loss"]
    for row in tracked.filter(lambda row: row["input_ids"][0] != oracle.FIRST + 5):
        assert row["loss"] == pytest.approx(losses[row["input_ids"][0] - oracle.FIRST], abs=1e-4)


@pytest.mark.parametrize(
    "arguments", [{}, {"accelerator_config": {"dispatch_batches": False}}, {"dataloader_num_workers": 2}]
)
def test_streams(tmp_path, arguments):
    stream = oracle.rows().to_iterable_dataset(2).shuffle(seed=0)
    callback, _ = oracle.check(tmp_path, lambda: {"dataset": stream}, raw=oracle.rows(), max_steps=25, **arguments)
    wanted = sorted(callback.add_columns(oracle.rows())["loss"])
    assert sorted(row["loss"] for row in hfs.ForgettingCallback.load(tmp_path).add_columns(stream)) == wanted
    assert sorted(callback.add_columns(oracle.rows().with_format("torch")).to_dict()["loss"]) == wanted
    with pytest.raises(ValueError, match="none of these rows"):
        callback.add_columns(tiny.labelled(37))


def test_a_retry_after_running_out_of_memory(tmp_path):
    class Hungry(oracle.OracleTrainer):
        def compute_loss(self, model, inputs, **options):
            if len(inputs["labels"]) > 3 and self.state.global_step == 2:
                self.looks.clear()
                raise RuntimeError("CUDA out of memory.")
            return super().compute_loss(model, inputs, **options)

    oracle.check(tmp_path, kind=Hungry, auto_find_batch_size=True)


def test_a_second_run_starts_afresh_and_no_hook_stays(tmp_path):
    callback, trainer = oracle.check(tmp_path)
    trainer.looks.clear()
    trainer.train()
    oracle.assert_agrees(callback, trainer.looks)
    assert not trainer.model._forward_hooks


def test_another_callback_draws_a_batch_and_pickles_the_model(tmp_path):
    class Nosy(transformers.TrainerCallback):
        def on_epoch_begin(self, *_, train_dataloader, model, **__):
            self.batch = next(iter(train_dataloader))
            pickle.loads(pickle.dumps(model))(**self.batch)

    callback = hfs.ForgettingCallback()
    (trainer := oracle.trainer(tmp_path, callbacks=[callback, Nosy()])).train()
    oracle.assert_agrees(callback, trainer.looks)


def test_totals_fold_in_as_training_goes(tmp_path, monkeypatch):
    monkeypatch.setattr("hf_selection.tracking.tracker._STEPS_BETWEEN_EXCHANGES", 3)
    monkeypatch.setattr("hf_selection.tracking.observations._MOST_LOGITS_KEPT", 20)
    oracle.check(tmp_path)


def test_each_epoch_reaches_the_callbacks_that_run_before_ours(tmp_path):
    class Board(transformers.TrainerCallback):
        def on_log(self, *_, logs, **__):
            received.append(logs)

    received, callback = [], hfs.ForgettingCallback()
    (trainer := oracle.trainer(tmp_path, callbacks=[Board(), callback], logging_strategy="epoch")).train()
    ours = [entry for entry in received if "training_accuracy" in entry]
    first = [values[0] for step, _, values in trainer.looks if step < 10]
    assert [entry["epoch"] for entry in ours] == [1, 2, 3]
    assert ours[0]["training_accuracy"] == sum(first) / len(first)
    assert (
        sum(entry["forgetting_events"] for entry in ours)
        == sum(oracle.expected(trainer.looks)["forgetting_events"])
        > 0
    )
    assert (
        sum("training_accuracy" in entry for entry in trainer.state.log_history)
        == sum("loss" in entry for entry in received)
        == 3
    )


@pytest.mark.parametrize("task", ["classes", "tokens"])
def test_several_gpus_in_one_process(tmp_path, monkeypatch, task):
    """nn.DataParallel with its own scattering, replicas and threads. Only the copies between devices are left out."""

    def replicate(self, module, devices):
        replicas = [{part: part._replicate_for_data_parallel() for part in module.modules()} for _ in devices]
        for copies in replicas:
            for part, copy in copies.items():
                copy._modules = {name: copies.get(child) for name, child in part._modules.items()}
                vars(copy).update(part._parameters)
        return [copies[module] for copies in replicas]

    def scatter(self, inputs, kwargs, devices):
        halves = {name: value.chunk(2) for name, value in kwargs.items() if torch.is_tensor(value) and value.ndim}
        parts = [dict(zip(halves, values)) for values in zip(*halves.values())]
        return [()] * len(parts), parts

    def apply(self, replicas, inputs, kwargs):
        with ThreadPoolExecutor() as threads:
            return list(threads.map(lambda replica, batch: replica(**batch), replicas, kwargs))

    def gather(self, outputs, device):
        calls.append(len(outputs))
        joined = {name: torch.cat([torch.atleast_1d(one[name]) for one in outputs]) for name in ("loss", "logits")}
        return type(outputs[0])(**joined)

    def on_two_devices(self, module):
        torch.nn.Module.__init__(self)
        vars(self).update(device_ids=[0, 1], src_device_obj=torch.device("cpu"), output_device=0, dim=0)
        self.module = module

    methods = {"__init__": on_two_devices, "scatter": scatter, "parallel_apply": apply, "gather": gather}
    for name, method in (methods | {"replicate": replicate}).items():
        monkeypatch.setattr(torch.nn.DataParallel, name, method)
    calls, callback = [], hfs.ForgettingCallback()
    rows, options = oracle.rows(), {}
    if task == "tokens":
        rows = oracle.rows(lambda ids, _: ids)
        options = {"model": tiny.model("CausalLM", "llama", use_cache=False), "judge": oracle.judge_next_tokens}
    trainer = oracle.trainer(tmp_path, rows, callbacks=[callback], **options)
    trainer.args._n_gpu = 2
    trainer._train_batch_size = trainer.args.train_batch_size
    trainer.train()
    assert calls.count(2) == 15
    oracle.assert_agrees(callback, trainer.looks, rows)
