import inspect
import pickle

import oracle
import pytest
import tiny
import torch
import transformers
from datasets import Dataset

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


@pytest.mark.parametrize("dataset", [oracle.rows().to_list(), Noisy()], ids=["list", "torch"])
def test_other_kinds_of_dataset(tmp_path, dataset):
    oracle.check(tmp_path, lambda: {"dataset": dataset}, raw=oracle.rows())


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
    monkeypatch.setattr("hf_selection.training.observer._STEPS_BETWEEN_SHARING", 3)
    monkeypatch.setattr("hf_selection.training.observer._MOST_LOGITS_KEPT", 20)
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


def test_add_columns_takes_the_raw_rows_and_no_others(tmp_path):
    raw, tokenizer, callback = tiny.labelled(120), tiny.tokenizer(), hfs.ForgettingCallback()
    with pytest.raises(ValueError, match="Nothing was tracked"):
        callback.add_columns(raw)
    rows = raw.map(lambda row: {**tokenizer(row["text"]), "label": None}).remove_columns("label")
    rows = rows.add_column("label", [int(label == "dog") for label in raw["label"]])
    collator = {"data_collator": transformers.DataCollatorWithPadding(tokenizer)}
    oracle.trainer(
        tmp_path, rows, callbacks=[callback], kind=transformers.Trainer, options=collator, max_steps=2
    ).train()
    assert callback.add_columns(raw)["loss"][:] == callback.add_columns(rows)["loss"][:]
    assert callback.add_columns(raw)["learned"][:].count(None) == 112
    others = {
        "119 rows": raw.take(119),
        "labels in another order": raw.shuffle(seed=0),
        "other values in 'input_ids'": rows.shuffle(seed=0),
        "long texts where the short": raw.remove_columns("label").shuffle(seed=0),
        "already has a column 'loss'": raw.add_column("loss", [0] * 120),
    }
    for message, other in others.items():
        with pytest.raises(ValueError, match=message):
            callback.add_columns(other)
    assert len(callback.add_columns(Dataset.from_dict({"id": range(120)}))) == 120
