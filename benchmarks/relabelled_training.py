"""Test accuracy of a fine-tuned model on labels as given, as mended with 100 simulated verdicts, and as is true."""

import numpy as np
from common import corpus, kept, show
from tasks import MODEL
from wrong_labels import SEEDS, Case

from hf_selection.data.defaults import Hyperparameters
from hf_selection.models.checkpoint import Checkpoint
from hf_selection.models.classification import Classification

SETTINGS = {
    "wrench_trec": Hyperparameters(epochs=5, batch_size=32, learning_rate=3e-4, max_length=32),
    "noisy_ag_news": Hyperparameters(epochs=3, batch_size=32, learning_rate=2e-4, max_length=64),
}
LABELS = {
    "as given": lambda case: case.given,
    "cleanlab": Case.peer_mended,
    "relabel": Case.mended,
    "true": lambda case: case.truth,
}


def accuracy(name, labels_of, seed):
    case = Case(name, seed)
    run = Classification(
        model=Checkpoint(MODEL), hyperparameters=SETTINGS[name], text=["text"], label="label", classes=len(case.classes)
    )
    trainer = run.run(case.with_labels(np.searchsorted(case.classes, labels_of(case))), seed)
    test = corpus(name, "test")
    test = test.select_columns("text").add_column("label", np.searchsorted(case.classes, test["label"][:]))
    return 100 * run.evaluate(trainer, test)["accuracy"]


show("corpus", *LABELS)
for name in SETTINGS:
    cells = []
    for kind, labels_of in LABELS.items():
        runs = [kept(f"{name}/{kind}-{seed}", lambda: accuracy(name, labels_of, seed)) for seed in SEEDS]  # noqa: B023
        cells.append(f"{np.mean(runs):.1f} ± {np.std(runs, ddof=1):.1f}")
    show(name, *cells)
