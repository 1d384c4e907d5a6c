from collections import Counter

import numpy as np
import oracle
import pytest

import hf_selection as hfs
from hf_selection.tracking.resampling import draw_weights


def order(trainer, start=0):
    return [row for step, row, _ in trainer.looks if step >= start]


def test_weights_favour_hard_rows_but_not_hopeless_ones():
    easy, hard, hopeless, rare = draw_weights(np.array([0.95] * 10 + [0.4, 0.005, 0.005]), np.array([0] * 12 + [1]))[
        -4:
    ]
    assert min(hard, rare) > 4 * max(easy, hopeless)


def test_one_full_pass_then_the_rows_not_yet_learned_beside_forgetting(tmp_path):
    def correct(_, labels):
        return 0.99 - 0.5 * (labels == 2)

    forgetting, labels = hfs.ForgettingCallback(), oracle.rows()["labels"][:]
    arguments = {"num_train_epochs": 6, "save_strategy": "epoch", "per_device_train_batch_size": 2}
    (plain := oracle.trainer(tmp_path / "plain", **arguments)).train()
    (trainer := oracle.trainer(tmp_path, callbacks=[forgetting, hfs.ResamplingCallback(correct)], **arguments)).train()
    assert trainer.looks[:37] == plain.looks[:37]
    assert [step for step, _, _ in trainer.looks] == [step for step, _, _ in plain.looks]
    assert (trainer.state.epoch, trainer.lr_scheduler.get_last_lr()[0]) == (6, 0)
    assert (tmp_path / "checkpoint-114").exists()
    assert Counter(labels[row] for row in order(trainer, 19))[2] / (5 * 37) > 1.5 * labels.count(2) / 37
    assert forgetting.add_columns(oracle.rows())["times_seen"][:] == oracle.expected(trainer.looks)["times_seen"]


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"gradient_accumulation_steps": 2},
        {"dataloader_num_workers": 1},
        {"train_sampling_strategy": "group_by_length"},
    ],
)
def test_a_resumed_run_draws_the_same_rows(tmp_path, arguments):
    arguments = arguments | {"max_steps": 32, "save_strategy": "steps", "save_steps": 5}
    (whole := oracle.trainer(tmp_path / "whole", callbacks=[hfs.ResamplingCallback()], **arguments)).train()
    for step in (10, 15, 25):
        resumed = oracle.trainer(tmp_path / "resumed", callbacks=[hfs.ResamplingCallback()], **arguments)
        resumed.train(resume_from_checkpoint=str(tmp_path / f"whole/checkpoint-{step}"))
        assert order(resumed) == order(whole, step)
        assert oracle.weights(resumed) == oracle.weights(whole)


def test_a_stream_is_refused(tmp_path):
    with pytest.raises(ValueError, match="cannot be drawn again"):
        oracle.trainer(
            tmp_path, oracle.rows().to_iterable_dataset(), callbacks=[hfs.ResamplingCallback()], max_steps=2
        ).train()
