"""`prune` against a random half with the same class shares, all at equal steps: pruning.py [TASK ...]"""

import sys

from common import show
from tasks import Task, summary

import hf_selection as hfs

SEEDS = range(3)
TASKS = ["noisy_ag_news", "wrench_trec", "banking77", "banking77-flipped", "sst2", "wikiqa"]

show("task", "training set", "validation accuracy", "validation macro-F1", "test accuracy", "test macro-F1")
for task in map(Task, sys.argv[1:] or TASKS):
    results = {"all rows": [], "all rows, half the steps": [], "random half": [], "prune": []}
    for seed in SEEDS:
        tracked = task.tracked(seed)
        results["all rows"].append(task.result("all", seed))
        results["all rows, half the steps"].append(task.result("uniform-2", seed, epochs=task.epochs / 2))
        halves = {
            "random half": hfs.select(tracked, fraction=0.5, label="label", seed=seed),
            "prune": hfs.prune(tracked, fraction=0.5, label="label", seed=seed),
        }
        for name, rows in halves.items():
            results[name].append(task.result(name, seed, rows))
    for name, runs in results.items():
        show(task.name, name, *summary(runs, "validation"), *summary(runs))
