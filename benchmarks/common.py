"""What the benchmarks share: the corpora, timing, and results kept between runs."""

import contextlib
import ctypes
import gc
import hashlib
import importlib.metadata
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import datasets
import numpy as np
import psutil
import pyarrow as pa

datasets.disable_progress_bars()


def code_digest():
    """Of all the code that decides a result: the package's, the benchmarks', and the main libraries' versions."""
    package = Path(importlib.util.find_spec("hf_selection").origin).parent
    files = [*sorted(package.rglob("*.py")), *sorted(Path(__file__).parent.glob("*.py"))]
    versions = [importlib.metadata.version(name).encode() for name in ("torch", "transformers", "datasets")]
    return hashlib.sha256(b"".join([*map(Path.read_bytes, files), *versions])).hexdigest()[:12]


RESULTS = Path(os.environ.get("HF_SELECTION_RESULTS", Path(__file__).parent / "results"), code_digest())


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
    """The result of an experiment, computed only if no earlier run of this very code left it."""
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


def held(process):
    """The MB of a process, without the pages of memory-mapped files, which the system drops at will."""
    memory = process.memory_info()
    return (memory.rss - getattr(memory, "shared", 0)) / 1e6


def measure(action):
    """The seconds and the peak MB of a command, given as its words; of a function, the MB that it adds."""
    if isinstance(action, list):
        start, child = time.perf_counter(), psutil.Popen(list(map(str, action)), stdout=subprocess.DEVNULL)
        with _watched(child) as readings:
            assert child.wait() == 0, action
        return time.perf_counter() - start, max(readings)
    gc.collect()
    pa.default_memory_pool().release_unused()
    if sys.platform == "linux":  # or memory that an earlier action freed would be used again, and not count
        ctypes.CDLL(None).malloc_trim(0)
    with _watched(psutil.Process()) as readings:
        elapsed = seconds(action)
    return elapsed, max(readings) - readings[0]


@contextlib.contextmanager
def _watched(process):
    readings, done = [held(process)], threading.Event()

    def watch():
        with contextlib.suppress(psutil.NoSuchProcess):
            while not done.wait(0.01):
                readings.append(held(process))

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield readings
    finally:
        done.set()
        watcher.join()


def at_two_sizes(cases, small, large, only=None, with_peers=True, turns=1):
    """Show each of `cases(size)`, which maps a name to our action and then, if it has one, a peer's name and action."""
    few, many = cases(small), cases(large)
    names = [name for name in few if not only or any(word in name for word in only)]
    sides = slice(0, None if with_peers else 1, 2)
    # One action may stand in several lines, and is measured once a turn.
    pairs = {id(pair[1]): pair for name in names for pair in zip(few[name][sides], many[name][sides])}
    readings = {key: [] for key in pairs}
    for turn in range(turns):
        for key, (on_few, on_many) in pairs.items():
            if turn == 0:
                measure(on_few)  # for imports and compiling
            readings[key].append([measure(on_few)[0], *measure(on_many)])

    def cells(action):
        *times, memory = np.median(readings[id(action)], axis=0)
        return [*(f"{one:.2g}" if one < 1 else f"{one:.1f}" for one in times), f"{memory:.0f}"], times[1]

    show(
        "call", f"{small:,} rows, s", f"{large:,}, s", "MB", "peer", f"{small:,}, s", f"{large:,}, s", "MB", "speed-up"
    )
    for name in names:
        ours, *peer = many[name]
        line, elapsed = cells(ours)
        if peer and with_peers:
            theirs, their_time = cells(peer[1])
            line += [peer[0], *theirs, f"{their_time / elapsed:.2f}"]
        show(name, *line)


@contextlib.contextmanager
def stand_in_hub():
    """The address of the tests' stand-in for the Hub, in a process of its own, and a token that it takes."""
    with subprocess.Popen([sys.executable, Path(__file__).parents[1] / "tests/hub.py"], stdout=subprocess.PIPE) as hub:
        try:
            yield hub.stdout.readline().decode().split()
        finally:
            hub.kill()
