"""`compare`: train on subsets and on their controls, several seeds each."""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from datasets import Dataset, DatasetDict

from hf_selection.comparison.result import ALL_ROWS, Comparison, Control, Run, Subset
from hf_selection.comparison.runner import Runner, TrainingFunction
from hf_selection.data.progress import progress_bar
from hf_selection.data.splits import train_split
from hf_selection.runtime import cache, processes
from hf_selection.selection.select import select

_LOWER_IS_BETTER = re.compile(r"loss|perplexity|error|unsupported|(^|_)(wer|cer|r?mse|mae)$")
_RANDOM_ROWS = "random rows"
# So that the random control is no copy of a subset that was itself drawn with one of the seeds.
_CONTROL_SEED_OFFSET = 1 << 32

type Rows = Dataset | DatasetDict | Callable[[int], Dataset | DatasetDict]


def compare(
    subsets: Mapping[str, Rows],
    *,
    full: Dataset | DatasetDict,
    train: TrainingFunction,
    seeds: int | Sequence[int] = 3,
    metric: str | None = None,
    greater_is_better: bool | None = None,
    label: str | None = None,
    selection_seconds: Mapping[str, float] | None = None,
    folder: str | Path | None = None,
) -> Comparison:
    """Train on each subset, on all rows, on as many random rows, and on all rows for as many steps.

    An interrupted comparison goes on with the runs that it had finished. One that ends keeps none, unless in `folder`.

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
        folder: Where to keep finished runs for later comparisons. Empty it when anything that `train` imports or reads
            has changed.

    Returns:
        The runs, with a table and verdicts.

    Raises:
        ValueError: A subset is empty or larger than `full`, or a run does not give the metric as a finite number.
    """
    seeds = list(range(seeds) if isinstance(seeds, int) else seeds)
    rows = train_split(full)
    _check(subsets, seeds)
    draws = {name: [_draw(name, subset, seed, len(rows)) for seed in seeds] for name, subset in subsets.items()}
    with cache.job():
        experiment = _Experiment(Runner(train, rows, folder), rows, seeds, metric, len(subsets))
        with experiment.progress:
            described = {}
            for name, drawn in draws.items():
                controls = experiment.run_with_controls(name, [draw.rows for draw in drawn], label)
                redrawn = callable(subsets[name])
                seconds = (selection_seconds or {}).get(name)
                if redrawn:
                    seconds = float(np.mean([draw.seconds for draw in drawn]))
                described[name] = Subset(controls, seconds, redrawn)
            experiment.run(ALL_ROWS, [rows] * len(seeds))
    assert experiment.metric is not None
    if greater_is_better is None:
        greater_is_better = not _LOWER_IS_BETTER.search(experiment.metric)
    return Comparison(experiment.metric, greater_is_better, seeds, experiment.runs, described)


def _check(subsets: Mapping[str, Rows], seeds: list[int]) -> None:
    if not seeds or not subsets or len(set(seeds)) < len(seeds):
        raise ValueError("Give at least one subset, as {'name': dataset}, and at least one seed, with no repeats.")
    for name in subsets:
        if name.startswith((ALL_ROWS, _RANDOM_ROWS)):
            raise ValueError(f"The name {name!r} belongs to a control. Call the subset something else.")


@dataclass(frozen=True)
class _Draw:
    rows: Dataset
    seconds: float


def _draw(name: str, subset: Rows, seed: int, most: int) -> _Draw:
    start = time.perf_counter()
    dataset = train_split(subset(seed) if callable(subset) else subset)
    seconds = time.perf_counter() - start
    if not len(dataset):
        raise ValueError(f"Subset {name!r} has no rows to train on. Leave it out.")
    if len(dataset) > most:
        raise ValueError(
            f"Subset {name!r} has {len(dataset)} rows, and `full` has {most}. Pass the rows before selection as `full`."
        )
    return _Draw(dataset, processes.on_main("selection seconds", lambda: seconds, float))


class _Experiment:
    """The runs so far, by the name of their training set."""

    def __init__(self, runner: Runner, full: Dataset, seeds: list[int], metric: str | None, subsets: int) -> None:
        self._runner = runner
        self._full = full
        self._seeds = seeds
        self.metric = metric
        self.runs: dict[str, list[Run]] = {}
        self._own_controls = 2 if runner.takes_steps else 1
        sets_a_subset = 1 + self._own_controls
        self.progress = progress_bar("Comparing", len(seeds) * (1 + subsets * sets_a_subset), "runs")

    def run_with_controls(self, name: str, sets: list[Dataset], label: str | None) -> dict[Control, str]:
        """Train on a subset, which may differ by seed, and on its own controls. Returns the controls' names."""
        self.run(name, sets)
        sizes = [len(rows) for rows in sets]
        if set(sizes) == {len(self._full)}:
            self.progress.update(self._own_controls * len(self._seeds))  # which it does without
            return {"all": ALL_ROWS}
        random_sets = [
            select(self._full, fraction=size / len(self._full), label=label, seed=seed + _CONTROL_SEED_OFFSET)
            for size, seed in zip(sizes, self._seeds)
        ]
        controls: dict[Control, str] = {"random": f"{_RANDOM_ROWS} ({_listed(sizes)})", "all": ALL_ROWS}
        self.run(controls["random"], random_sets)
        steps = [run.steps or 0 for run in self.runs[name]]
        if self._runner.takes_steps and all(steps):
            controls["steps"] = f"{ALL_ROWS}, {_listed(steps)} steps"
            self.run(controls["steps"], [self._full] * len(sets), steps)
        return controls

    def run(self, name: str, sets: Sequence[Dataset], steps: Sequence[int | None] = ()) -> None:
        self.runs[name] = []
        for rows, seed, limit in zip(sets, self._seeds, steps or [None] * len(sets)):
            result = self._runner.run(rows, seed, limit)
            self.metric = _main_metric(result.metrics, self.metric)
            self.runs[name].append(result)
            self.progress.update()


def _listed(numbers: Sequence[int]) -> str:
    return "/".join(f"{number:,}" for number in dict.fromkeys(numbers))


def _main_metric(metrics: dict[str, float], wanted: str | None) -> str:
    losses_last = sorted(metrics, key=lambda name: "loss" in name)
    name = wanted or next(iter(losses_last), "a metric")
    if name not in metrics:
        raise ValueError(
            f"`train` did not return {name!r}. The numbers that it returned are: {', '.join(metrics) or 'none'}."
        )
    if not np.isfinite(metrics[name]):
        raise ValueError(f"A run gave {metrics[name]} for {name!r}, so nothing can be compared. Did training diverge?")
    return name
