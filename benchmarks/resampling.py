"""`ResamplingCallback` against uniform sampling for as many steps: python benchmarks/resampling.py [TASK ...]"""

import sys

import numpy as np
from common import show
from tasks import Task, summary

import hf_selection as hfs

SEEDS = range(3)
TASKS = ["banking77", "banking77-flipped", "banking77-long", "banking77-flipped-long", "sst2", "wikiqa"]

show(
    "task", "steps", "sampling", "validation accuracy", "validation macro-F1", "test accuracy", "test macro-F1", "time"
)
for task in map(Task, sys.argv[1:] or TASKS):
    for seed in SEEDS:
        task.tracked(seed)
    arms = {("all", "uniform"): [task.result("all", seed) for seed in SEEDS]}
    for part in (2,) if "-long" in task.name else (2, 3):
        epochs = task.epochs / part
        arms[f"1/{part}", "uniform"] = [task.result(f"uniform-{part}", seed, epochs=epochs) for seed in SEEDS]
        # Within the first epoch the callback changes nothing.
        name = f"resampled-{part}" if epochs > 1 else f"uniform-{part}"
        arms[f"1/{part}", "resampled"] = [
            task.result(name, seed, callbacks=[hfs.ResamplingCallback()], epochs=epochs) for seed in SEEDS
        ]
    times = {arm: np.median([run["seconds"] for run in runs]) for arm, runs in arms.items()}
    for arm, runs in arms.items():
        show(
            task.name, *arm, *summary(runs, "validation"), *summary(runs), f"{times[arm] / times['all', 'uniform']:.2f}"
        )
