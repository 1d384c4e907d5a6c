"""`RougeRecall` beside its peers on each corpus and on awkward inputs, all on disk, with all cores for everyone."""

import subprocess
import sys
import tempfile
from functools import partial

import datasets
import fast_rouge
import numpy as np
import peers
from common import corpus, measure, on_disk, show, side_by_side
from rouge_score.rouge_scorer import RougeScorer
from rouge_score_rs.tokenizers import UnicodeTokenizer

import hf_selection as hfs

COLD_START = """
import time, datasets, hf_selection as hfs
rows = datasets.Dataset.from_dict({"abstract": ["We prune large neural networks."] * 100, "title": ["Pruning"] * 100})
start = time.perf_counter()
hfs.score(rows, hfs.RougeRecall())
print(round(time.perf_counter() - start, 2))
"""
STEMMED, PLAIN = {"rouge-score-rs": peers.recall(use_stemmer=True)}, {"rouge-score-rs": peers.recall()}
UNICODE = {"rouge-score-rs, Unicode": peers.recall(tokenizer=UnicodeTokenizer())}


def rouge_rust(batch):
    return {"recall": fast_rouge.score_batch_flat(batch["title"], batch["abstract"]).rouge1_recall}


def rouge_score(batch):
    scores = map(RougeScorer(["rouge1"], use_stemmer=True).score, batch["title"], batch["abstract"])
    return {"recall": [score["rouge1"].recall for score in scores]}


def compare(title, rows, others, *, rounds=5, **options):
    """`score` against each of the other functions, without `map`. A new scorer each time remembers no word."""

    def ours():
        hfs.score(rows, hfs.RougeRecall(**options))

    memory = measure(ours)[1]
    times = side_by_side(
        {"ours": ours} | {name: partial(peers.scores, rows, one) for name, one in others.items()}, rounds
    )
    for name in others:
        speed_up = f"{times[name] / times['ours']:.1f}"
        show(title, f"{len(rows):,}", f"{times['ours']:.3f}", f"{memory:.0f}", name, f"{times[name]:.3f}", speed_up)


def main(folder):
    sets = {"arxiv": corpus("arxiv"), "ru_sci": corpus("ru_sci", "all"), "csl": corpus("csl", "test")}
    arxiv, russian, chinese = (on_disk(rows.select_columns(["abstract", "title"]), folder) for rows in sets.values())
    datasets.disable_caching()
    hfs.score(russian, hfs.RougeRecall())
    show("input", "rows", "ours, s", "MB", "beside", "s", "speed-up")
    compare("arxiv", arxiv, STEMMED, rounds=9)
    compare("scitldr", on_disk(corpus("scitldr"), folder), STEMMED, rounds=9)
    compare("scitldr", on_disk(corpus("scitldr"), folder), {"rouge-score": rouge_score}, rounds=1)
    compare("arxiv, unstemmed", arxiv, PLAIN | {"rouge-rust": rouge_rust}, stem=False)
    compare("ru_sci", russian, UNICODE)
    compare("ru_sci, unstemmed", russian, UNICODE, stem=False)
    compare("csl", chinese, UNICODE)

    abstracts = arxiv["abstract"][:]
    books = {"abstract": [" ".join(abstracts[n::21]) for n in range(21)], "title": arxiv["title"][:21]}
    compare("documents of 1 MB", on_disk(datasets.Dataset.from_dict(books), folder), STEMMED, rounds=3)
    letters = np.random.default_rng(0).integers(97, 123, (100_000, 1000), np.uint8)
    letters[:, ::10] = ord(" ")
    words = {"abstract": letters.view("S1000").ravel().astype(str).tolist(), "title": ["a title"] * len(letters)}
    compare("10 million distinct words", on_disk(datasets.Dataset.from_dict(words), folder), STEMMED, rounds=3)
    first = subprocess.check_output([sys.executable, "-c", COLD_START], text=True).strip()
    print(f"The first 100 rows in a new process take {first} s.")


with tempfile.TemporaryDirectory() as scratch:
    main(scratch)
