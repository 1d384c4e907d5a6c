"""Finding flipped labels: the margin of one tracked run against cleanlab with 3-fold cross-validation."""

import sys

import numpy as np
from cleanlab.rank import get_label_quality_scores
from common import kept, show
from scipy.special import softmax
from sklearn.metrics import average_precision_score
from sklearn.model_selection import StratifiedKFold
from tasks import Task


def cleanlab_precisions(task):
    rows = task.splits["train"]
    labels, probabilities = np.array(rows["label"][:]), np.zeros((len(rows), task.settings.classes))
    for fit, held_out in StratifiedKFold(3, shuffle=True, random_state=0).split(labels, labels):
        trainer = task.settings.run(rows.select(fit))
        probabilities[held_out] = softmax(task.settings.logits(trainer, rows.select(held_out)), axis=1)
    scores = (
        get_label_quality_scores(labels, probabilities, method=way) for way in ("self_confidence", "normalized_margin")
    )
    return [average_precision_score(rows["flipped"][:], -quality) for quality in scores]


show("task", "margin", "cleanlab, self-confidence", "cleanlab, normalized margin")
for task in map(Task, sys.argv[1:] or ["banking77-flipped", "sst2-flipped"]):
    tracked = task.tracked(seed=0)
    ours = average_precision_score(tracked["flipped"][:], -np.array(tracked["margin"][:]))
    theirs = kept(f"{task.name}/cleanlab", lambda task=task: cleanlab_precisions(task))
    show(task.name, *(f"{value:.3f}" for value in (ours, *theirs)))
