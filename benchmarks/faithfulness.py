"""Each scorer of pairs against people's judgements of summaries: AUROC, and seconds. Name some to run only those."""

import sys
import time

from common import corpus, show
from sklearn.metrics import roc_auc_score

import hf_selection as hfs

PAIR = "source", "target"
SCORERS = {
    "recall": lambda: hfs.RougeRecall(*PAIR),
    "recall-idf": lambda: hfs.RougeRecall(*PAIR, idf=True),
    "recall-pairs": lambda: hfs.RougeRecall(*PAIR, ngram=2),
    "similarity": lambda: hfs.Similarity(*PAIR),
    "entailment-deberta": lambda: hfs.Entailment(*PAIR, "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"),
    "likelihood": lambda: hfs.Likelihood(*PAIR),
    "entailment": lambda: hfs.Entailment(*PAIR),
}

show("scorer", "qags_xsum", "s", "qags_cnndm", "s")
for name in sys.argv[1:] or SCORERS:
    scorer = SCORERS[name]()
    cells = []
    for rows in (corpus("qags_xsum", "test"), corpus("qags_cnndm", "test")):
        start = time.perf_counter()
        scores = hfs.score(rows, scorer)[scorer.output_names[0]][:]
        cells += [f"{roc_auc_score(rows['is_faithful'][:], scores):.3f}", f"{time.perf_counter() - start:.2f}"]
    show(name, *cells)
