from pathlib import Path

import numpy as np
import peft
import pytest
import tiny
import trainers
import trl
from datasets import Dataset

import hf_selection as hfs

SCRIPT = Path(__file__).parents[1] / "scripts/other_trainers.py"


@pytest.mark.parametrize("processes", [1, 2])
def test_each_trainer_matches_its_oracle_also_after_a_resume(python, tmp_path, processes):
    assert python(SCRIPT, tmp_path, processes=processes).stdout.count("passed") == 5 * processes


@pytest.mark.parametrize("packing", [True, False])
def test_truncated_and_dropped_rows(tmp_path, packing):
    callback = hfs.ForgettingCallback()
    trainer, raw, oracle = trainers.sft(
        tmp_path, callback, max_length=13, packing=packing, gradient_accumulation_steps=2
    )
    trainer.train()
    assert set(trainers.check(callback, raw, oracle)["times_seen"]) == {0, 2}


def test_the_opening_is_that_of_the_answer_also_with_loss_on_the_prompt(tmp_path):
    callback = hfs.ForgettingCallback()
    trainer, raw, oracle = trainers.sft(tmp_path, callback, assistant_only_loss=False)
    trainer.train()
    tracked = trainers.check(callback, raw, lambda row: {"opening_loss": oracle(row)["opening_loss"]})
    assert tracked[0]["loss"] != pytest.approx(oracle(tracked[0])["loss"], abs=1e-3)


def as_sharegpt(row):
    return {"conversations": [{"from": one["role"], "value": one["content"]} for one in row["messages"]]}


@pytest.mark.parametrize(
    "reshape",
    [
        as_sharegpt,
        lambda row: {"prompt": row["messages"][:1], "completion": row["messages"][1:]},
        lambda row: {"chat": None, "tools": '[{"name": "f"}]'},
    ],
    ids=["ShareGPT", "prompt and completion", "tools"],
)
def test_packed_chats_are_known_in_the_shape_they_came_in(tmp_path, reshape):
    raw = tiny.chats().map(reshape)
    raw = raw.remove_columns("chat" if "tools" in raw.column_names else "messages")
    callback = hfs.ForgettingCallback()
    trainers.sft(tmp_path, callback, raw, assistant_only_loss=False)[0].train()
    losses = callback.add_columns(raw)["loss"][:]
    assert callback.add_columns(raw.select(range(23, 3, -1)))["loss"][:] == losses[:3:-1]
    assert len(set(losses) - {None}) == 24


@pytest.mark.parametrize("strategy", ["wrapped", "bfd_split"])
def test_a_strategy_that_cuts_rows_is_refused(tmp_path, strategy):
    with pytest.raises(hfs.TrackingError, match="cuts rows across packs"):
        trainers.sft(tmp_path, hfs.ForgettingCallback(), packing_strategy=strategy)[0].train()


def test_packs_cannot_be_resampled(tmp_path):
    with pytest.raises(hfs.TrackingError, match="Packing fixes"):
        trainers.sft(tmp_path, hfs.ResamplingCallback())[0].train()


def test_dpo_with_a_reference_that_was_computed_before(tmp_path):
    callback = hfs.ForgettingCallback()
    trainer, raw, oracle = trainers.dpo(tmp_path, callback, precompute_ref_log_probs=True)
    trainer.train()
    trainers.check(callback, raw, oracle)


def test_dpo_with_lora_gives_the_margins_that_it_logs_and_finds_a_flip(tmp_path):
    rows = [{"prompt": f"w{row}", "chosen": " w50", "rejected": " w51"} for row in range(24)]
    rows[5] |= {"chosen": " w51", "rejected": " w50"}
    raw = Dataset.from_list(rows)
    callback = hfs.ForgettingCallback()
    config = trl.DPOConfig(tmp_path, **trainers.ARGUMENTS | {"learning_rate": 0.01, "logging_steps": 1})
    lora = peft.LoraConfig(target_modules="all-linear", task_type="CAUSAL_LM")
    trainer = trl.DPOTrainer(
        trainers.llama(),
        None,
        config,
        train_dataset=raw,
        processing_class=tiny.chat_tokenizer(),
        peft_config=lora,
        callbacks=[callback],
    )
    trainer.train()
    tracked = callback.add_columns(raw)
    logged = [log["rewards/margins"] for log in trainer.state.log_history if "rewards/margins" in log]
    assert np.mean(tracked["margin"][:]) == pytest.approx(np.mean(logged), abs=1e-4)
    assert np.argmin(tracked["margin"][:]) == 5
    assert 5 not in hfs.prune(tracked, 0.5)["row_id"][:]
