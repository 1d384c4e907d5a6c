"""An independent account of training: each row carries its number in its first token, and `compute_loss` reads it."""

from collections import defaultdict

import numpy as np
import pytest
import tiny
import torch
import transformers
from datasets import Dataset

import hf_selection as hfs

ROWS, FIRST = 37, 5  # an odd count; the token that stands for row 0
COLUMNS = ["times_seen", "learned", "forgetting_events", "confidence", "variability", "margin", "loss"]


def rows(labels=lambda ids, rng: int(rng.integers(3)), length=None):
    rng = np.random.default_rng(0)
    texts = [
        [FIRST + row, *rng.integers(FIRST, FIRST + 3, length or rng.integers(3, 9)).tolist()] for row in range(ROWS)
    ]
    return Dataset.from_list([{"input_ids": ids, "labels": labels(ids, rng)} for ids in texts])


def collate(examples):
    width, batch = max(len(example["input_ids"]) for example in examples), {}
    for name in examples[0]:
        values = [torch.as_tensor(example[name]) for example in examples]
        if values[0].ndim == 1:
            values = torch.nn.utils.rnn.pad_sequence(values, True, 1 if name == "input_ids" else -100)
        batch[name] = torch.stack(list(values))
    assert batch["input_ids"].ndim == 3 or batch["input_ids"].shape[1] == width
    return batch | {"attention_mask": (batch["input_ids"] != 1).long()}


def judge_targets(logits, labels, share=1.0):
    """Right, probability, margin and loss of one row, from logits (targets, classes) and labels (targets)."""
    logits, labels = logits[labels >= 0].double(), labels[labels >= 0]
    if not len(labels):
        return None
    gold = torch.nn.functional.one_hot(labels, logits.shape[-1]).bool()
    probability, margin = logits.softmax(-1)[gold], logits[gold] - logits.masked_fill(gold, -np.inf).amax(-1)
    right = (margin > 0).double().mean() >= share
    return [
        float(value)
        for value in (
            right,
            probability.mean(),
            margin.min() if share == 1 else margin.mean(),
            -probability.log().mean(),
        )
    ]


def judge_class(outputs, batch, row):
    return judge_targets(outputs.logits[row][None], batch["labels"][row][None])


def judge_next_tokens(outputs, batch, row):
    logits, labels = outputs.logits[row, :-1], batch["labels"][row]
    count = min(len(logits), len(labels))  # after a tuned prompt, the first token is predicted too
    return judge_targets(logits[-count:], labels[-count:], 0.5)


class OracleTrainer(transformers.Trainer):
    judge = staticmethod(judge_class)

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        batch = dict(inputs)
        assert not any("selection" in name for name in batch)
        loss, outputs = super().compute_loss(model, inputs, True, num_items_in_batch)
        for row, ids in enumerate(batch["input_ids"] if model.training else []):
            with torch.no_grad():
                if values := self.judge(outputs, batch, row):
                    self.looks.append((self.state.global_step, int(ids.flatten()[0]) - FIRST, values))
        return (loss, outputs) if return_outputs else loss


def trainer(
    folder, dataset=None, model=None, callbacks=(), kind=OracleTrainer, judge=judge_class, options=None, **arguments
):
    defaults = {"num_train_epochs": 3, "per_device_train_batch_size": 4, "learning_rate": 0.02, "save_strategy": "no"}
    quiet = {"use_cpu": True, "disable_tqdm": True, "logging_strategy": "no"}
    result = kind(
        model or tiny.model(num_labels=3),
        transformers.TrainingArguments(str(folder), **defaults | quiet | arguments),
        train_dataset=rows() if dataset is None else dataset,
        callbacks=list(callbacks),
        **{"data_collator": collate} | (options or {}),
    )
    result.looks, result.judge = [], judge
    return result


def expected(looks):
    by_row = defaultdict(dict)
    for step, row, values in looks:
        by_row[row].setdefault(step, values)
    lines = []
    for row in range(ROWS):
        if row not in by_row:
            lines.append([0] + [None] * 6)
            continue
        right, probability, margin, loss = np.array([by_row[row][step] for step in sorted(by_row[row])]).T
        flips = (np.diff(right) < 0).sum()
        lines.append(
            [len(right), bool(right.any()), flips, probability.mean(), probability.std(), margin.mean(), loss.mean()]
        )
    return dict(zip(COLUMNS, map(list, zip(*lines))))


def assert_agrees(callback, looks, dataset=None, skip=()):
    tracked = callback.add_columns(rows() if dataset is None else dataset).to_dict()
    assert looks
    for name, values in expected(looks).items():
        assert name in skip or tracked[name] == pytest.approx(values, abs=1e-4), name


def weights(trained):
    return [weight.tolist() for weight in trained.model.parameters()]


def check(folder, build=dict, raw=None, **arguments):
    """Train with and without the callback: the columns are the oracle's, and the weights the same to the bit."""
    callback = hfs.ForgettingCallback()
    (tracked := trainer(folder, callbacks=[callback], **build(), **arguments)).train()
    looks = tracked.looks
    if tracked.args.world_size > 1:
        from accelerate.utils import gather_object

        looks = gather_object(looks)
    assert_agrees(callback, looks, build().get("dataset") if raw is None else raw)
    if arguments.get("dataloader_in_order", True):
        (plain := trainer(folder, **build(), **arguments)).train()
        assert weights(tracked) == weights(plain)
    return callback, tracked
