"""`prune` against a random half with the same class shares, all at equal steps: pruning.py [TASK ...]"""

import contextlib
import sys
from collections import defaultdict

import numpy as np
from common import show
from tasks import Task, summary

import hf_selection as hfs
from hf_selection.data.errors import NoEvidenceError

SEEDS = range(3)
TASKS = ["noisy_ag_news", "wrench_trec", "banking77", "banking77-flipped", "sst2", "wikiqa"]
METRICS = ["validation accuracy", "validation macro-F1", "test accuracy", "test macro-F1"]

show("task", "training set", *METRICS, "wrong labels, %")
for task in map(Task, sys.argv[1:] or TASKS):
    results, wrong = defaultdict(list), defaultdict(list)
    for seed in SEEDS:
        tracked = task.tracked(seed)
        results["all rows"].append(task.result("all", seed))
        results["all rows, half the steps"].append(task.result("uniform-2", seed, epochs=task.epochs / 2))
        halves = {
            "random half": hfs.select(tracked, fraction=0.5, label="label", seed=seed),
            "prune": hfs.prune(tracked, fraction=0.5, label="label", seed=seed),
        }
        with contextlib.suppress(NoEvidenceError):
            checked = hfs.check_labels(tracked, task.settings.text, seed=seed)
            halves["prune after check_labels"] = hfs.prune(checked, fraction=0.5, label="label", seed=seed)
        for name, rows in halves.items():
            results[name].append(task.result(name, seed, rows))
            wrong[name].append(task.wrong(rows).mean())
    for name, runs in results.items():
        share = np.mean(wrong.get(name, task.wrong(task.splits["train"])))
        show(task.name, name, *summary(runs, "validation"), *summary(runs), f"{100 * share:.1f}")
