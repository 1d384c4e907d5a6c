"""What the benchmarks share: the corpora, timing, and results kept between runs."""

import json
import os
import sys
import time
from pathlib import Path

import datasets
import numpy as np

datasets.disable_progress_bars()
RESULTS = Path(os.environ.get("HF_SELECTION_RESULTS", Path(__file__).parent / "results"))


def corpus(name, split="train"):
    if "HF_SELECTION_DATA" not in os.environ:
        sys.exit("Set HF_SELECTION_DATA to the folder of corpora (see docs/benchmarks.md).")
    return datasets.Dataset.from_json(str(Path(os.environ["HF_SELECTION_DATA"], name, f"{split}.jsonl.gz")))


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def side_by_side(actions, rounds=3):
    """The median seconds of each action, run in turns so that all meet the same state of the machine."""
    times = [{name: seconds(action) for name, action in actions.items()} for _ in range(rounds)]
    return {name: float(np.median([turn[name] for turn in times])) for name in actions}


def kept(name, compute):
    """The result of an experiment, computed only if no earlier run left it."""
    file = RESULTS / f"{name}.json"
    if not file.exists():
        result = compute()
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(result))
    return json.loads(file.read_text())


def show(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
