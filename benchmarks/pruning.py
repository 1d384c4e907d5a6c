"""`prune` against a random half of the rows: python benchmarks/pruning.py [TASK ...]"""

import sys

from common import show
from tasks import Task, summary

import hf_selection as hfs

SEEDS = range(3)

show("task", "training set", "validation accuracy", "validation macro-F1", "test accuracy", "test macro-F1")
for task in map(Task, sys.argv[1:] or ["banking77", "banking77-flipped", "sst2", "wikiqa"]):
    # With flipped labels the halves get twice the epochs, and so as many steps as all rows.
    epochs = task.epochs * (2 if task.name.endswith("flipped") else 1)
    results = {"all rows": [], "random half": [], "prune": []}
    for seed in SEEDS:
        tracked = task.tracked(seed)
        results["all rows"].append(task.result("all", seed))
        halves = {
            "random half": hfs.select(tracked, fraction=0.5, seed=seed),
            "prune": hfs.prune(tracked, fraction=0.5, label="label", seed=seed),
        }
        for name, rows in halves.items():
            results[name].append(task.result(name, seed, rows, epochs=epochs))
    for name, runs in results.items():
        show(task.name, name, *summary(runs, "validation"), *summary(runs))
