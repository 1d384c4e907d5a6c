"""`compare`: train on subsets and on their controls, several seeds each."""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from datasets import Dataset, DatasetDict

from hf_selection.comparison.result import ALL_ROWS, Comparison
from hf_selection.comparison.runner import Runner
from hf_selection.core import processes
from hf_selection.core.columns import train_split
from hf_selection.selection.select import select

_LOWER_IS_BETTER = re.compile(r"loss|perplexity|error|unsupported|(^|_)(wer|cer|r?mse|mae)$")

Subset: TypeAlias = Dataset | DatasetDict | Callable[[int], Dataset | DatasetDict]


def compare(
    subsets: Mapping[str, Subset],
    *,
    full: Dataset | DatasetDict,
    train: Callable[..., Mapping[str, Any] | float],
    seeds: int | Sequence[int] = 3,
    metric: str | None = None,
    greater_is_better: bool | None = None,
    label: str | None = None,
    selection_seconds: Mapping[str, float] | None = None,
    folder: str | Path | None = None,
) -> Comparison:
    """Train on each subset, on all rows, on as many random rows, and on all rows for as many steps.

    Finished runs are kept, under a hash of the rows, the seed, and the training function with what it refers to.

    Args:
        subsets: By name. Each is a dataset, or a function from a seed to one, which is then timed as the selection.
        full: The rows that the subsets were chosen from. Of a `DatasetDict`, "train" is used.
        train: `train(dataset, seed)` trains a fresh model and returns its held-out metrics. If it also takes
            `max_steps`, to hand to `TrainingArguments`, the control with the same steps is run.
        seeds: How many, or which.
        metric: The one that the verdicts are about. By default the first that is no loss, else the loss.
        greater_is_better: By default true, unless the metric's name speaks of a loss or an error.
        label: A column of classes whose shares the random rows keep.
        selection_seconds: How long each ready subset took to choose, to add to its time.
        folder: Where finished runs are kept, if not in the `datasets` cache.
    """
    seeds, rows = list(range(seeds) if isinstance(seeds, int) else seeds), train_split(full)
    if not seeds or not subsets or len(set(seeds)) < len(seeds):
        raise ValueError("Give at least one subset, as {'name': dataset}, and at least one seed, with no repeats.")
    if taken := [name for name in subsets if name.startswith((ALL_ROWS, "random rows"))]:
        raise ValueError(f"The name {taken[0]!r} belongs to a control. Call the subset something else.")
    chosen = {name: [_choose(name, subset, seed, len(rows)) for seed in seeds] for name, subset in subsets.items()}
    runner = Runner(train, folder)
    runs: dict[str, list[dict[str, Any]]] = {}
    facts = {}
    total = len(seeds) * (1 + len(subsets) * (2 + runner.takes_steps))
    with processes.progress_bar("Comparing", total, "runs") as progress:

        def add(name: str, sets: Sequence[Dataset], steps: Sequence[int | None] = ()) -> str:
            nonlocal metric
            results = []
            for dataset, seed, limit in zip(sets, seeds, steps or [None] * len(seeds)):
                results.append(runner.run(dataset, seed, limit))
                metric = _main_metric(results[-1]["metrics"], metric)
                progress.update()
            runs[name] = results
            return name

        for name, draws in chosen.items():
            add(name, [dataset for dataset, _ in draws])
            sizes = [len(dataset) for dataset, _ in draws]
            # Offset, so that the control is no copy of a subset that was itself drawn with one of these seeds.
            randoms = [
                select(rows, fraction=size / len(rows), label=label, seed=seed + (1 << 32))
                for size, seed in zip(sizes, seeds)
            ]
            controls = {"random": add(f"random rows ({_span(sizes)})", randoms), "all": ALL_ROWS}
            if runner.takes_steps and all(steps := [run["steps"] for run in runs[name]]):
                controls["steps"] = add(f"{ALL_ROWS}, {_span(steps)} steps", [rows] * len(seeds), steps)
            redrawn = callable(subsets[name])
            seconds = float(np.mean([took for _, took in draws])) if redrawn else (selection_seconds or {}).get(name)
            facts[name] = {"controls": controls, "selection_seconds": seconds, "redrawn": redrawn}
        add(ALL_ROWS, [rows] * len(seeds))
    assert metric is not None
    higher = not _LOWER_IS_BETTER.search(metric) if greater_is_better is None else greater_is_better
    return Comparison(metric, higher, seeds, runs, facts)


def _choose(name: str, subset: Subset, seed: int, most: int) -> tuple[Dataset, float]:
    start = time.perf_counter()
    dataset = train_split(subset(seed) if callable(subset) else subset)
    if not len(dataset):
        raise ValueError(f"Subset {name!r} has no rows to train on. Leave it out.")
    if len(dataset) > most:
        raise ValueError(
            f"Subset {name!r} has {len(dataset)} rows, and `full` has {most}. Pass the rows before selection as `full`."
        )
    return dataset, processes.gather(time.perf_counter() - start)[0]


def _span(numbers: Sequence[int]) -> str:
    return "/".join(f"{number:,}" for number in dict.fromkeys(numbers))


def _main_metric(metrics: dict[str, float], wanted: str | None) -> str:
    name = wanted or next((name for name in metrics if "loss" not in name), next(iter(metrics), "a metric"))
    if name not in metrics:
        raise ValueError(
            f"`train` did not return {name!r}. The numbers that it returned are: {', '.join(metrics) or 'none'}."
        )
    if not np.isfinite(metrics[name]):
        raise ValueError(f"A run gave {metrics[name]} for {name!r}, so nothing can be compared. Did training diverge?")
    return name
