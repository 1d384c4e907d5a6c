"""The command `prune` with its defaults: its time, and what its half is worth. prune_command.py [TASK ...]"""

import sys
import tempfile
from pathlib import Path

import datasets
import numpy as np
from common import RESULTS, kept, measure, show
from sklearn.metrics import average_precision_score
from tasks import Task, summary

import hf_selection as hfs

SEEDS = range(3)  # of the training on the half. The command runs once.


def prune(rows, out):
    """The seconds and the peak MB, with nothing cached."""
    with tempfile.TemporaryDirectory() as scratch:
        rows.to_parquet(file := Path(scratch, "rows.parquet"))
        command = [sys.executable, "-m", "hf_selection", "prune", file, "--out", out]
        return measure(["env", f"HF_DATASETS_CACHE={scratch}", *command])


show("task", "s", "MB", "average precision of `margin`", "wrong labels kept, %", "test accuracy", "of a random half")
for task in map(Task, sys.argv[1:] or ["noisy_ag_news", "banking77-flipped"]):
    rows, out = task.splits["train"], RESULTS / task.name / "pruned"
    elapsed, memory = kept(f"{task.name}/command", lambda rows=rows, out=out: prune(rows, out))
    half, removed = (datasets.load_dataset(str(out), name, split="train") for name in ("default", "removed"))
    wrong = np.concatenate([task.wrong(half), task.wrong(removed)])
    precision = average_precision_score(wrong, -np.array([*half["margin"], *removed["margin"]]))
    ours = [task.result("command's half", seed, half) for seed in SEEDS]
    random = [
        task.result("random half", seed, hfs.select(rows, fraction=0.5, label="label", seed=seed)) for seed in SEEDS
    ]
    cells = f"{elapsed:.0f}", f"{memory:.0f}", f"{precision:.3f}", f"{100 * task.wrong(half).mean():.1f}"
    show(task.name, *cells, summary(ours)[0], summary(random)[0])
