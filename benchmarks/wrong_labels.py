"""Finding and mending wrong labels, beside cleanlab on the same vectors. Verdicts are simulated from the truth."""

import sys
from functools import cached_property

import numpy as np
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from common import corpus, show
from datasets import DatasetDict
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import KFold

import hf_selection as hfs
from hf_selection.checks.labels import inspect
from hf_selection.data.steps import CheckSettings

SEEDS = range(3)
VERDICTS = 100
CORPORA = ["noisy_ag_news", "wrench_trec", "hausa_topics", "wikigold_distant", "banking77", "sst2"]


def flat(values):
    return np.concatenate(values) if isinstance(values[0], list) else np.array(values)


def spoiled(labels, rng, classes):
    """A tenth of the labels changed to another class."""
    if isinstance(labels[0], list):  # a tenth of the sentences then lose their entities
        return [["O"] * len(tags) if rng.random() < 0.1 else tags for tags in labels]
    others = {one: [other for other in classes if other != one] for one in classes}
    return [others[one][rng.integers(len(classes) - 1)] if rng.random() < 0.1 else one for one in labels]


class Case:
    """A corpus with its wrong labels. A clean one gets a tenth of them flipped, and sst2 is cut to 10,000 rows."""

    def __init__(self, name, seed):
        self.seed = seed
        self.text, self.label = ("tokens", "tags") if name == "wikigold_distant" else ("text", "label")
        rows = corpus(name)
        rows = rows.shuffle(seed=0).take(10_000) if name == "sst2" else rows
        is_noisy = f"true_{self.label}" in rows.column_names
        self.truth = rows[f"true_{self.label}" if is_noisy else self.label][:]
        self.classes = sorted(set(flat(self.truth).tolist()))
        self.given = rows[self.label][:] if is_noisy else spoiled(self.truth, np.random.default_rng(seed), self.classes)
        self.texts = rows.select_columns(self.text).flatten_indices()
        self.rows = self.with_labels(self.given)

    def with_labels(self, labels):
        return self.texts.add_column(self.label, labels)

    def wrong(self, labels):
        return 100 * np.mean(flat(labels) != flat(self.truth))

    def check(self, rows, **options):
        return hfs.check_labels(rows, self.text, self.label, seed=self.seed, **options)

    @cached_property
    def checked(self):
        return self.check(self.rows)

    def verdicts(self, priorities, slips=False):
        chosen = np.argsort(-np.array(priorities), kind="stable")[:VERDICTS]
        answers = [self.truth[row] for row in chosen]
        answers = spoiled(answers, np.random.default_rng(self.seed), self.classes) if slips else answers
        by_row = dict(zip(chosen.tolist(), answers))
        return [by_row.get(row) for row in range(len(self.rows))]

    def mended(self, slips=False):
        verdicts = self.verdicts(self.checked["review_priority"][:], slips)
        return hfs.relabel(self.checked.add_column("verdict", verdicts), verified="verdict")[self.label][:]

    def peer_probabilities(self, labels):
        settings = CheckSettings(text=[self.text], label=self.label)
        vectors = inspect(self.rows, settings).features("train").of(np.arange(len(self.rows))).vectors
        owners = np.repeat(np.arange(len(labels)), [len(one) if isinstance(one, list) else 1 for one in labels])
        numbers = np.searchsorted(self.classes, flat(labels))
        probabilities = np.zeros((len(numbers), len(self.classes)))
        for _, held_out in KFold(5, shuffle=True, random_state=self.seed).split(labels):
            is_held = np.isin(owners, held_out)
            model = LogisticRegression(C=10, max_iter=1000).fit(vectors[~is_held], numbers[~is_held])
            probabilities[np.ix_(is_held, model.classes_)] = model.predict_proba(vectors[is_held])
        return numbers, probabilities

    def peer_precision(self):
        numbers, probabilities = self.peer_probabilities(self.given)
        ways = "self_confidence", "normalized_margin"
        return max(self.precision(-get_label_quality_scores(numbers, probabilities, method=way)) for way in ways)

    def peer_mended(self):
        """The same verdicts are put in, and every other label that cleanlab flags gets the predicted class."""
        verdicts = self.verdicts(self.checked["review_priority"][:])
        labels = [given if verdict is None else verdict for given, verdict in zip(self.given, verdicts)]
        numbers, probabilities = self.peer_probabilities(labels)
        lengths = [len(one) if isinstance(one, list) else 1 for one in labels]
        is_open = np.repeat([verdict is None for verdict in verdicts], lengths)
        is_flagged = find_label_issues(numbers, probabilities, n_jobs=1) & is_open
        return np.array(self.classes)[np.where(is_flagged, probabilities.argmax(1), numbers)].tolist()

    def precision(self, doubts):
        return average_precision_score(flat(self.given) != flat(self.truth), doubts)

    def by_trusted_split(self, name):
        split = "test" if name in ("noisy_ag_news", "wikigold_distant", "banking77") else "validation"
        trusted = corpus(name, split).shuffle(seed=self.seed)
        trusted = trusted.take(min(len(trusted), max(500, 20 * len(self.classes)))).select_columns(
            [self.text, self.label]
        )
        data = DatasetDict(train=self.rows, trusted=trusted)
        return hfs.relabel(self.check(data, trusted="trusted"))["train"][self.label][:]


def figures(name, seed, with_peer):
    case = Case(name, seed)
    doubts = case.checked["token_error" if case.label == "tags" else "label_error"][:]
    return {
        "precision": case.precision(flat(doubts)),
        "cleanlab's": case.peer_precision() if with_peer else np.nan,
        "wrong, %": case.wrong(case.given),
        "no verdicts": case.wrong(hfs.relabel(case.checked)[case.label][:]),
        "100 verdicts": case.wrong(case.mended()),
        "a tenth of them wrong": case.wrong(case.mended(slips=True)),
        "cleanlab, 100 verdicts": case.wrong(case.peer_mended()) if with_peer else np.nan,
        "trusted split": case.wrong(case.by_trusted_split(name)),
        "changed if clean": case.wrong(hfs.relabel(case.check(case.with_labels(case.truth)))[case.label][:]),
    }


if __name__ == "__main__":
    for number, name in enumerate([one for one in sys.argv[1:] if one in CORPORA] or CORPORA):
        runs = [figures(name, seed, "--alone" not in sys.argv) for seed in SEEDS]
        if not number:
            show("corpus", *runs[0])
        show(name, *(f"{np.mean([run[column] for run in runs]):.3g}" for column in runs[0]))
