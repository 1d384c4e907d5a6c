import json
import os
import shutil
import signal
from pathlib import Path

import oracle
import pytest
import tiny
import transformers

import hf_selection as hfs

SCRIPTS = Path(__file__).parents[1] / "scripts"


class SavesLate(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        control.should_save = state.global_step == 13


def resume(folder, checkpoint, callback, **arguments):
    (trainer := oracle.trainer(folder, callbacks=[callback], **arguments)).train(resume_from_checkpoint=str(checkpoint))
    return trainer


@pytest.mark.parametrize(
    ("step", "arguments"),
    [
        (14, {"save_strategy": "steps", "save_steps": 7}),
        (10, {"save_strategy": "epoch"}),
        (6, {"save_strategy": "steps", "save_steps": 3, "gradient_accumulation_steps": 3}),
        (
            7,
            {
                "save_strategy": "best",
                "eval_strategy": "steps",
                "eval_steps": 7,
                "metric_for_best_model": "loss",
                "options": {"eval_dataset": oracle.rows()},
            },
        ),
        (14, {"save_strategy": "steps", "save_steps": 7, "restore_callback_states_from_checkpoint": True}),
        (14, {"save_strategy": "steps", "save_steps": 7, "ignore_data_skip": True}),
        (
            14,
            {
                "save_strategy": "steps",
                "save_steps": 7,
                "max_steps": 25,
                "dataset": oracle.rows().to_iterable_dataset(),
            },
        ),
        (13, {}),
    ],
)
def test_from_a_checkpoint_copied_alone(tmp_path, step, arguments):
    callbacks = [hfs.ForgettingCallback()] + [SavesLate()] * (not arguments)
    (first := oracle.trainer(tmp_path / "first", callbacks=callbacks, **arguments)).train()
    shutil.move(tmp_path / "first" / f"checkpoint-{step}", tmp_path / "alone")
    shutil.rmtree(tmp_path / "first")
    before = [look for look in first.looks if look[0] < step]
    oracle.assert_agrees(hfs.ForgettingCallback.load(tmp_path / "alone"), before)
    second = resume(tmp_path / "second", tmp_path / "alone", callback := hfs.ForgettingCallback(), **arguments)
    oracle.assert_agrees(callback, before + second.looks)
    oracle.assert_agrees(hfs.ForgettingCallback.load(tmp_path / "second"), before + second.looks)


def test_after_a_kill_between_rotation_and_on_save(tmp_path, python):
    assert python(SCRIPTS / "killed_training.py", tmp_path, check=False).returncode == -signal.SIGKILL
    assert [path.name for path in tmp_path.glob("checkpoint-*")] == ["checkpoint-14"]
    resume(tmp_path, tmp_path / "checkpoint-14", callback := hfs.ForgettingCallback())
    (whole := oracle.trainer(tmp_path / "whole")).train()
    oracle.assert_agrees(callback, whole.looks)


def test_a_checkpoint_without_tracking_and_one_of_other_rows(tmp_path, caplog):
    oracle.trainer(tmp_path / "plain", save_strategy="epoch").train()
    second = resume(
        tmp_path, tmp_path / "plain/checkpoint-20", callback := hfs.ForgettingCallback(), save_strategy="epoch"
    )
    oracle.assert_agrees(callback, second.looks)
    assert "no tracking for steps 1 to 20" in caplog.text
    with pytest.raises(ValueError, match="Resume with the same rows"):
        resume(
            tmp_path, tmp_path / "checkpoint-30", callback, dataset=oracle.rows().shuffle(seed=0), num_train_epochs=4
        )


def test_state_does_not_grow_with_epochs_stays_out_of_the_json_and_names_no_path(tmp_path):
    oracle.trainer(tmp_path, callbacks=[hfs.ForgettingCallback()], save_strategy="epoch", num_train_epochs=5).train()
    first, last = ((tmp_path / f"checkpoint-{step}/hf_selection.tracking").read_bytes() for step in (10, 50))
    assert abs(len(first) - len(last)) < 16
    assert str(tmp_path).encode() not in last
    callbacks = json.loads((tmp_path / "checkpoint-50/trainer_state.json").read_text())["stateful_callbacks"]
    assert len(json.dumps(callbacks["hf_selection.tracking"])) < 100


def test_a_checkpoint_that_lost_its_tracking_file_is_refused(tmp_path):
    oracle.trainer(tmp_path, callbacks=[hfs.ForgettingCallback()], save_strategy="epoch").train()
    (tmp_path / "checkpoint-10/hf_selection.tracking").unlink()
    with pytest.raises(hfs.TrackingError, match="Copy the whole checkpoint"):
        resume(tmp_path, tmp_path / "checkpoint-10", hfs.ForgettingCallback())


def test_load_goes_by_the_runs_and_not_by_the_times_of_files(tmp_path):
    class Interrupts(transformers.TrainerCallback):
        def on_save(self, args, state, control, **_):
            raise KeyboardInterrupt

    def times_seen():
        for age, file in enumerate(sorted(tmp_path.rglob("*"))):  # as after copying
            os.utime(file, (age, age))
        return sum(hfs.ForgettingCallback.load(tmp_path).add_columns(oracle.rows())["times_seen"])

    oracle.trainer(tmp_path, callbacks=[hfs.ForgettingCallback()], save_strategy="steps", save_steps=8).train()
    assert times_seen() == 3 * 37
    later = oracle.trainer(
        tmp_path, callbacks=[hfs.ForgettingCallback(), Interrupts()], save_strategy="steps", save_steps=2
    )
    with pytest.raises(KeyboardInterrupt):
        later.train()
    assert times_seen() == 8


def test_after_a_search_each_trial_has_its_own_state(tmp_path):
    callback = hfs.ForgettingCallback()
    trainer = oracle.trainer(tmp_path, callbacks=[callback], options={"eval_dataset": oracle.rows()})
    trainer.model_init = lambda: tiny.model(num_labels=3)
    best = trainer.hyperparameter_search(
        lambda trial: {"num_train_epochs": trial.suggest_int("num_train_epochs", trial.number + 1, trial.number + 1)},
        lambda metrics: metrics["epoch"],
        n_trials=2,
        backend="optuna",
    )
    with pytest.raises(ValueError, match="last trial of a search"):
        callback.add_columns(oracle.rows())
    tracked = hfs.ForgettingCallback.load(tmp_path / f"run-{best.run_id}").add_columns(oracle.rows())
    assert set(tracked["times_seen"]) == {1}
    trainer.train()
    assert set(callback.add_columns(oracle.rows())["times_seen"]) == {2}


def test_loading_what_is_missing_damaged_or_newer(tmp_path, monkeypatch):
    with pytest.raises(FileNotFoundError, match="No tracking state"):
        hfs.ForgettingCallback.load(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr("hf_selection.tracking.state.FORMAT", 99)
        hfs.Tracker(3).save(tmp_path)
    with pytest.raises(ValueError, match="Upgrade hf_selection"):
        hfs.ForgettingCallback.load(tmp_path)
    (tmp_path / "_forgetting.safetensors").write_bytes(b"half")
    with pytest.raises(ValueError, match="damaged"):
        hfs.ForgettingCallback.load(tmp_path)
