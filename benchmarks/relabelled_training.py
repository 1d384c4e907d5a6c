"""Test accuracy of a fine-tuned model on labels as given, as mended with 100 simulated verdicts, and as is true."""

import numpy as np
from common import corpus, kept, show
from tasks import Task
from wrong_labels import SEEDS, Case

LABELS = {
    "as given": lambda case: case.given,
    "cleanlab": Case.peer_mended,
    "relabel": Case.mended,
    "true": lambda case: case.truth,
}


def accuracy(name, labels_of, seed):
    case = Case(name, seed)
    run = Task(name).settings
    trainer = run.run(case.with_labels(np.searchsorted(case.classes, labels_of(case))), seed)
    test = corpus(name, "test")
    test = test.select_columns("text").add_column("label", np.searchsorted(case.classes, test["label"][:]))
    return 100 * run.evaluate(trainer, test)["accuracy"]


show("corpus", *LABELS)
for name in ("wrench_trec", "noisy_ag_news"):
    cells = []
    for kind, labels_of in LABELS.items():
        runs = [kept(f"{name}/{kind}-{seed}", lambda: accuracy(name, labels_of, seed)) for seed in SEEDS]  # noqa: B023
        cells.append(f"{np.mean(runs):.1f} ± {np.std(runs, ddof=1):.1f}")
    show(name, *cells)
