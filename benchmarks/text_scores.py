"""`RougeRecall`, `Tfidf` and `Covariance` beside their peers, on datasets on disk, with all cores for everyone."""

import subprocess
import sys
import tempfile

import datasets
import fast_rouge
import numpy as np
from common import corpus, on_disk, seconds, show, side_by_side
from rouge_score import rouge_scorer
from rouge_score_rs import rouge_scorer as rs_scorer
from rouge_score_rs.tokenizers import UnicodeTokenizer
from sklearn.feature_extraction.text import TfidfVectorizer

import hf_selection as hfs

COLD_START = """
import time, datasets, hf_selection as hfs
rows = datasets.Dataset.from_dict({"abstract": ["We prune large neural networks."] * 100, "title": ["Pruning"] * 100})
start = time.perf_counter()
hfs.score(rows, hfs.RougeRecall())
print(round(time.perf_counter() - start, 2))
"""


def mapped(rows, function):
    return lambda: rows.map(lambda batch: {"recall": function(batch["title"], batch["abstract"])}, batched=True)


def with_rs(rows, **options):
    scorer = rs_scorer.RougeScorer(["rouge1"], **options)
    return mapped(rows, lambda *pair: [scores["rouge1"].recall for scores in scorer.score_batch(*pair)])


def compare(title, rows, ours, peers, rounds=5):
    """Each call of ours gets a new scorer, so that no word is remembered from the round before."""
    times = side_by_side({"ours": ours, **peers}, rounds)
    for name in peers:
        speeds = (f"{len(rows) / times[one]:,.0f}" for one in ("ours", name))
        show(title, f"{len(rows):,}", name, *speeds, f"{times[name] / times['ours']:.2f}")
    return len(rows) / times["ours"]


def rouge(title, rows):
    def ours(**options):
        return lambda: hfs.score(rows, hfs.RougeRecall(**options))

    if not title.startswith("arxiv"):
        return compare(title, rows, ours(), {"rouge-score-rs, Unicode": with_rs(rows, tokenizer=UnicodeTokenizer())})
    peers = {
        "rouge-score-rs": with_rs(rows, use_stemmer=True),
        "ours through `map`": lambda: rows.map(hfs.RougeRecall(), batched=True),
        "`map` that computes nothing": lambda: rows.map(
            lambda batch: {"n": np.ones(len(batch.pa_table))}, batched=True
        ),
    }
    speed = compare(f"{title}, stemmed", rows, ours(), peers, 3)
    peers = {
        "rouge-score-rs": with_rs(rows),
        "rouge-rust": mapped(rows, lambda *pair: fast_rouge.score_batch_flat(*pair).rouge1_recall),
    }
    compare(f"{title}, unstemmed", rows, ours(stem=False), peers, 3)
    return speed


def main(folder):
    show("input", "rows", "peer", "ours, rows/s", "peer, rows/s", "speed-up")
    sets = {"arxiv": corpus("arxiv"), "ru_sci": corpus("ru_sci", "all"), "csl": corpus("csl", "test")}
    datasets.disable_caching()
    hfs.score(sets["ru_sci"], hfs.RougeRecall(), hfs.Tfidf("title"))
    arxiv = on_disk(sets["arxiv"], folder)
    for name, rows in sets.items():
        rouge(name, on_disk(rows, folder))
        speed = rouge(f"{name}, repeated", on_disk(rows, folder, 160_000 if name == "arxiv" else 50_000))
        if name == "arxiv":
            few, scorer = arxiv.take(2000), rouge_scorer.RougeScorer(["rouge1"], use_stemmer=True)
            theirs = 2000 / seconds(
                lambda few=few, scorer=scorer: few.map(
                    lambda row: {"r": scorer.score(row["title"], row["abstract"])["rouge1"].recall}, num_proc=2
                )
            )
            show(
                "arxiv, repeated, stemmed",
                "2,000 for the peer",
                "rouge-score",
                f"{speed:,.0f}",
                f"{theirs:,.0f}",
                f"{speed / theirs:.0f}",
            )

    peers = {"scikit-learn": lambda: TfidfVectorizer().fit_transform(arxiv["abstract"][:])}
    compare("arxiv, `Tfidf`", arxiv, lambda: hfs.score(arxiv, hfs.Tfidf("abstract")), peers, 3)
    covariance = hfs.Covariance("abstract")
    hfs.score(arxiv.take(10), covariance)
    tokenizer = covariance.model.tokenizer
    peers = {
        "the tokenizer alone": lambda: [len(tokenizer(batch["abstract"], verbose=False)) for batch in arxiv.iter(1024)],
        "its Rust core alone": lambda: [
            len(tokenizer.backend_tokenizer.encode_batch_fast(batch["abstract"])) for batch in arxiv.iter(1024)
        ],
    }
    compare("arxiv, `Covariance`", arxiv, lambda: hfs.score(arxiv, covariance), peers, 3)
    print(
        "The first 100 rows in a new process, seconds:",
        subprocess.check_output([sys.executable, "-c", COLD_START], text=True),
    )


with tempfile.TemporaryDirectory() as scratch:
    main(scratch)
