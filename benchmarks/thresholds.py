"""How well `curate` finds a tenth of targets swapped, and what it removes when none is: thresholds.py [CORPUS ...]"""

import sys

import numpy as np
from common import corpus, show

import hf_selection as hfs

TITLES = {"source": "abstract", "target": "title", "threshold": "auto"}  # which by default get the paper's threshold
CASES = [
    *(
        ("xquad_questions", "all", {"source": "translation.en", "target": f"translation.{one}"})
        for one in ("es", "ru", "zh")
    ),
    ("dialogsum", "validation", {"source": "dialogue", "target": "summary"}),
    ("halueval_general", "train", {"source": "prompt", "target": "response"}),
    *(
        (name, split, TITLES)
        for name, split in [("arxiv", "test"), ("csl", "test"), ("scitldr", "train"), ("ru_sci", "all")]
    ),
]


def f1(rows, options, seed):
    targets = np.array(rows[options["target"]][:], object)
    swapped = np.random.default_rng(seed).permutation(len(rows))[: len(rows) // 10]
    targets[swapped] = targets[np.roll(swapped, 1)]
    changed = rows.remove_columns(options["target"]).add_column(options["target"], targets.tolist())
    removed = hfs.curate(changed, **options).removed["row_id"][:]
    return 2 * np.isin(swapped, removed).sum() / (len(removed) + len(swapped))


show("corpus", "target", "judged", "F1", "removed when none is swapped")
for name, split, options in CASES:
    if sys.argv[1:] and name not in sys.argv[1:]:
        continue
    rows = corpus(name, split).flatten()
    rows = rows.take(min(len(rows), 2000))
    clean = hfs.curate(rows, **options)
    judged = "meaning" if "similarity" in clean.data.column_names else "words"
    mean = np.mean([f1(rows, options, seed) for seed in range(3)])
    show(name, options["target"], judged, f"{mean:.3f}", f"{len(clean.removed) / len(rows):.1%}")
