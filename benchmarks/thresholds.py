"""How well `threshold="auto"` finds a tenth of the titles swapped among rows. Means of three swaps."""

import numpy as np
from common import corpus, show

import hf_selection as hfs


def trial(rows, scorer, seed):
    titles, swapped = (
        np.array(rows["title"][:], object),
        np.random.default_rng(seed).permutation(len(rows))[: len(rows) // 10],
    )
    titles[swapped] = titles[np.roll(swapped, 1)]
    scored = hfs.score(rows.remove_columns("title").add_column("title", titles.tolist()), scorer)
    found = hfs.find_threshold(scored, scorer)
    flagged = np.array(scored["rouge_recall"][:]) < found.value
    return 2 * flagged[swapped].sum() / (flagged.sum() + len(swapped)), *found


show("corpus", "score", "F1", "threshold", "estimated share mismatched")
for name, split in [("arxiv", "train"), ("csl", "test"), ("scitldr", "train"), ("ru_sci", "all")]:
    for idf in (True, False):
        means = np.mean([trial(corpus(name, split), hfs.RougeRecall(idf=idf), seed) for seed in range(3)], axis=0)
        show(name, "IDF-weighted" if idf else "plain", f"{means[0]:.3f}", f"{means[1]:.2f}", f"{means[2]:.1%}")
