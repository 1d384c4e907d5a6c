"""What the benchmarks share: the corpora, timing, and results kept between runs."""

import json
import os
import sys
import tempfile
import threading
import time
from pathlib import Path

import datasets
import numpy as np
import psutil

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


def on_disk(rows, folder, count=None):
    """The rows, repeated up to `count`, saved in a new folder inside `folder` and memory-mapped from there."""
    count = count or len(rows)
    place = tempfile.mkdtemp(dir=folder)
    datasets.concatenate_datasets([rows] * -(-count // len(rows))).take(count).save_to_disk(place)
    return datasets.load_from_disk(place)


def added_memory(action):
    """The seconds, and the most MB that the process held beyond what it did before, without mapped files' pages."""
    process, done = psutil.Process(), threading.Event()

    def held():
        memory = process.memory_info()
        return (memory.rss - getattr(memory, "shared", 0)) / 1e6

    def watch():
        while not done.wait(0.01):
            readings.append(held())

    readings = [held()]
    (watcher := threading.Thread(target=watch)).start()
    try:
        return seconds(action), max(*readings, held()) - readings[0]
    finally:
        done.set()
        watcher.join()
