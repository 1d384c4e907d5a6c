"""Both callbacks against the oracle, in two processes."""

import multiprocessing
import sys
from pathlib import Path

import oracle
from accelerate.utils import gather_object

import hf_selection as hfs


def check_loaders(folder, even):
    for arguments in [
        {},
        {"gradient_accumulation_steps": 2, "dataloader_num_workers": 1},
        {"accelerator_config": {"split_batches": True}},
        {"accelerator_config": {"even_batches": False}},
        {"train_sampling_strategy": "batch_rebalance"},
    ]:
        _, trainer = oracle.check(folder, **arguments)
        assert trainer.args.world_size == 2
    oracle.check(folder, lambda: {"dataset": even}, accelerator_config={"dispatch_batches": True})
    for dispatch in (True, False):
        stream = even.to_iterable_dataset()
        oracle.check(
            folder,
            lambda stream=stream: {"dataset": stream},
            even,
            max_steps=12,
            accelerator_config={"dispatch_batches": dispatch},
        )


def check_resuming(folder, even):
    # Within an epoch, accelerate's dispatcher resumes at other rows with or without a callback.
    for dispatch, step in [(False, 8), (True, 10)]:
        arguments = {
            "num_train_epochs": 4,
            "save_strategy": "steps",
            "save_steps": 2,
            "accelerator_config": {"dispatch_batches": dispatch},
        }
        whole = oracle.trainer(
            folder / "whole", even, callbacks=[hfs.ResamplingCallback(), hfs.ForgettingCallback()], **arguments
        )
        whole.train()
        resumed = oracle.trainer(
            folder / "resumed",
            even,
            callbacks=[hfs.ResamplingCallback(), callback := hfs.ForgettingCallback()],
            **arguments,
        )
        resumed.train(resume_from_checkpoint=str(folder / f"whole/checkpoint-{step}"))
        looks = gather_object(whole.looks)
        assert len({row for step, row, _ in looks if step == 6}) == 8  # the processes draw different rows
        assert oracle.weights(resumed) == oracle.weights(whole)
        oracle.assert_agrees(callback, looks, even)
        oracle.assert_agrees(hfs.ForgettingCallback.load(folder / "resumed"), looks, even)


if __name__ == "__main__":  # a loader's workers import this file
    multiprocessing.set_forkserver_preload(["oracle"])
    for check in (check_loaders, check_resuming):
        check(Path(sys.argv[1]), oracle.rows(length=5))
    print("agreed")
