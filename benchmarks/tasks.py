"""The classification tasks on which pruning, resampling and label checking are measured."""

import time
from dataclasses import replace
from functools import cached_property

import numpy as np
from common import RESULTS, corpus, kept

import hf_selection as hfs
from hf_selection.data.defaults import Hyperparameters
from hf_selection.models.checkpoint import Checkpoint
from hf_selection.models.classification import Classification

MODEL = "google/bert_uncased_L-2_H-128_A-2"
SETTINGS = {  # chosen on validation rows, training on all rows; the number of classes first
    "banking77": (77, Hyperparameters(epochs=10, batch_size=64, learning_rate=1.5e-3, max_length=32)),
    "sst2": (2, Hyperparameters(epochs=3, batch_size=128, learning_rate=3e-4, max_length=32)),
    "wikiqa": (2, Hyperparameters(epochs=4, batch_size=64, learning_rate=2e-4, max_length=48)),
    "noisy_ag_news": (4, Hyperparameters(epochs=3, batch_size=32, learning_rate=2e-4, max_length=64)),
    "wrench_trec": (6, Hyperparameters(epochs=5, batch_size=32, learning_rate=3e-4, max_length=32)),
}


class Task:
    """A corpus. With "-flipped" after its name, a tenth of its labels are changed; "-long" doubles its epochs."""

    def __init__(self, name):
        self.name, self.corpus = name, name.partition("-")[0]
        text = ["question", "answer"] if self.corpus == "wikiqa" else ["text"]
        classes, usual = SETTINGS[self.corpus]
        self.epochs = usual.epochs * (2 if "-long" in name else 1)
        self.settings = Classification(
            model=Checkpoint(MODEL),
            hyperparameters=usual._replace(epochs=self.epochs),
            text=text,
            label="label",
            classes=classes,
        )

    @cached_property
    def splits(self):
        splits = {split: corpus(self.corpus, split).class_encode_column("label") for split in ("train", "test")}
        if self.corpus == "banking77":  # it has no validation split
            splits["train"], splits["validation"] = splits["train"].train_test_split(1000, seed=0).values()
        elif self.corpus == "noisy_ag_news":  # nor has this, and only its test labels are right
            splits["test"], splits["validation"] = splits["test"].train_test_split(1000, seed=0).values()
        else:
            splits["validation"] = corpus(self.corpus, "validation").class_encode_column("label")
        labels, rng = np.array(splits["train"]["label"][:]), np.random.default_rng(0)
        flipped = rng.permutation(len(labels)) < len(labels) // 10 * ("-flipped" in self.name)
        others = (labels + rng.integers(1, self.settings.classes, len(labels))) % self.settings.classes
        labels = np.where(flipped, others, labels)
        splits["train"] = (
            splits["train"].remove_columns("label").add_column("label", labels).add_column("flipped", flipped)
        )
        return splits

    def wrong(self, rows):
        """Which of these training rows are known to have a wrong label."""
        if "true_label" not in rows.column_names:
            return np.array(rows["flipped"][:])
        names = self.splits["test"].features["label"].int2str(rows["label"][:])
        return np.array(names) != np.array(rows["true_label"][:], str)

    def result(self, name, seed, rows=None, callbacks=(), **changes):
        """The validation and test metrics of one run. `rows` is the training set, when it is not the whole."""

        def compute():
            settings = replace(self.settings, hyperparameters=self.settings.hyperparameters._replace(**changes))
            train = rows or self.splits["train"]
            start = time.perf_counter()
            trainer = settings.run(train, seed, callbacks=callbacks)
            elapsed = time.perf_counter() - start
            metrics = {split: settings.evaluate(trainer, self.splits[split]) for split in ("validation", "test")}
            return metrics | {"seconds": elapsed}

        return kept(f"{self.name}/{name}-{seed}", compute)

    def tracked(self, seed, name="all", **changes):
        """The training rows with the columns of the run on all of them."""
        folder, callback = RESULTS / self.name / f"{name}-{seed}", hfs.ForgettingCallback()
        self.result(name, seed, callbacks=[callback], **changes)
        if not folder.exists():
            callback.save(folder)
        return hfs.ForgettingCallback.load(folder).add_columns(self.splits["train"])


def summary(results, split="test"):
    """Mean and standard deviation over seeds, in points."""
    values = {metric: [100 * result[split][metric] for result in results] for metric in results[0][split]}
    return [f"{np.mean(runs):.1f} ± {np.std(runs, ddof=len(runs) > 1):.1f}" for runs in values.values()]
