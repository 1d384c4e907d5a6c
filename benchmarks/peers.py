"""The same jobs as one would write them without hf_selection. As a script: peers.py JOB IN OUT"""

import sys
import tempfile

import datasets
import numpy as np
from rouge_score_rs.rouge_scorer import RougeScorer


def recall(**options):
    """A function for `map`, by rouge-score-rs."""
    scorer = RougeScorer(["rouge1"], **options)
    return lambda batch: {
        "recall": [scores["rouge1"].recall for scores in scorer.score_batch(batch["title"], batch["abstract"])]
    }


def scores(rows, function):
    """The function's values alone. `map` would also rewrite the other columns, which `score` does not."""
    batches = rows.select_columns(["abstract", "title"]).iter(1000)
    return np.concatenate([function(batch)["recall"] for batch in batches])


def title_quality(predictions, references, sources):
    scores = RougeScorer(["rouge1", "rouge2", "rougeL"], use_stemmer=True).score_batch(references, predictions)
    recalls = recall(use_stemmer=True)({"title": predictions, "abstract": sources})["recall"]
    return [np.mean([one[name].fmeasure for one in scores]) for name in scores[0]], np.mean(np.array(recalls) < 0.8)


def covariance(batch):
    matrix = np.cov(batch["vector"])
    return {"covariance": (matrix.sum(1) - matrix.diagonal()) / (len(matrix) - 1)}


def tfidf(texts):
    from sklearn.feature_extraction.text import TfidfVectorizer

    weights = TfidfVectorizer().fit_transform(texts)
    return np.asarray(weights.sum(1)).ravel() / np.maximum(1, weights.getnnz(1))


def curate(rows):
    rows = rows.map(recall(use_stemmer=True), batched=True)
    return rows, np.array(rows["recall"][:]) >= 0.8


def prune(rows):
    scores = tfidf(rows["abstract"][:])
    return rows.add_column("tfidf", scores), scores < np.median(scores)


if __name__ == "__main__":
    datasets.disable_progress_bars()
    job, file, out = sys.argv[1:]
    with tempfile.TemporaryDirectory() as cache:
        read = datasets.load_dataset("csv" if file.endswith("csv") else "json", data_files=file, cache_dir=cache)
        scored, keep = {"curate": curate, "prune": prune}[job](read["train"])
        for name, wanted in {"kept": keep, "removed": ~keep}.items():
            scored.select(np.flatnonzero(wanted)).to_parquet(f"{out}-{name}.parquet")
