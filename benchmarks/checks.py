"""The checks that need a model or vectors, each timed beside its peer: checks.py [labels] [audit] [likelihood]"""

import os
import sys
import tempfile
import time
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa
from common import corpus, measure, seconds, show, side_by_side

import hf_selection as hfs
from hf_selection.checks.labels import inspect
from hf_selection.data.defaults import ENGLISH_ENCODER, LANGUAGE_MODEL
from hf_selection.data.steps import CheckSettings
from hf_selection.reviewing.log import VerdictLog
from hf_selection.reviewing.session import Session

DATALAB = f"""
import sys, datasets, cleanlab, sentence_transformers, sklearn.linear_model, sklearn.model_selection
rows = datasets.Dataset.from_json(sys.argv[1])
vectors = sentence_transformers.SentenceTransformer({ENGLISH_ENCODER!r}).encode(rows["text"][:])
model = sklearn.linear_model.LogisticRegression(C=10, max_iter=1000)
chances = sklearn.model_selection.cross_val_predict(model, vectors, rows["label"][:], method="predict_proba")
lab = cleanlab.Datalab(dict(label=rows["label"][:]), label_name="label")
kinds = dict(label=dict(), near_duplicate=dict(), null=dict())
lab.find_issues(pred_probs=chances, features=vectors, issue_types=kinds)
lab.report()
"""


def with_vectors(vectors, labels):
    column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    return datasets.Dataset(pa.table({"vector": column, "label": labels}), fingerprint="vectors")


def by_cleanlab(vectors, labels):
    from cleanlab.rank import get_label_quality_scores
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict

    chances = cross_val_predict(LogisticRegression(C=10, max_iter=1000), vectors, labels, cv=5, method="predict_proba")
    return get_label_quality_scores(labels, chances)


def clusters(count, classes):
    rng = np.random.default_rng(0)
    truth = rng.integers(classes, size=count)
    vectors = rng.standard_normal((count, 384), np.float32)
    vectors[np.arange(count), truth] += 5
    return with_vectors(vectors, np.where(rng.random(count) < 0.1, rng.integers(classes, size=count), truth))


def labels():
    from threadpoolctl import threadpool_limits

    show("given vectors", "ours, s", "cleanlab, s", "cleanlab on one thread, s")
    for name in ("noisy_ag_news", "wrench_trec", "banking77"):
        rows = corpus(name)
        settings = CheckSettings(text=["text"], label="label")
        vectors = inspect(rows, settings).features("train").of(np.arange(len(rows))).vectors
        classes = np.unique(rows["label"][:], return_inverse=True)[1]
        ready = with_vectors(vectors, classes)
        ours = side_by_side({"ours": lambda ready=ready: hfs.check_labels(ready, vectors="vector")}, 5)["ours"]
        theirs = seconds(lambda vectors=vectors, classes=classes: by_cleanlab(vectors, classes))
        with threadpool_limits(1):
            on_one = seconds(lambda vectors=vectors, classes=classes: by_cleanlab(vectors, classes))
        show(name, f"{ours:.3f}", f"{theirs:.2f}", f"{on_one:.2f}")

    million = clusters(1_000_000, 100)
    show(
        "a million rows, 100 classes: s, MB",
        *(f"{one:.0f}" for one in measure(lambda: hfs.check_labels(million, vectors="vector"))),
    )
    with tempfile.TemporaryDirectory() as folder:
        session = Session(
            inspect(million.take(100_000), CheckSettings(text=[], label="label", vectors="vector")),
            VerdictLog(Path(folder)),
        )
        times = []
        for _ in range(100):
            start = time.perf_counter()
            rows = session.next_rows(1)
            session.similar(rows[0])
            [row] = session.shown(rows)
            session.record([(row.key, row.suggestion)])
            times.append(time.perf_counter() - start)
    show("a verdict and the next of 100,000 rows: median, 95th percentile", *np.quantile(times, [0.5, 0.95]).round(3))


def audit():
    file = Path(os.environ["HF_SELECTION_DATA"], "noisy_ag_news/train.jsonl.gz")
    show("from file to report, nothing cached", "s", "MB")
    with tempfile.TemporaryDirectory() as folder:
        commands = {
            "audit": ["-m", "hf_selection", "audit", file, "--out", f"{folder}/out"],
            "Datalab": ["-c", DATALAB, file],
        }
        for name, words in commands.items():
            command = ["env", f"HF_DATASETS_CACHE={folder}/{name}", sys.executable, *words]
            show(name, *(f"{one:.0f}" for one in measure(command)))


def likelihood():
    import torch
    import transformers

    rows = corpus("halueval_general").take(32)
    scorer = hfs.Likelihood("prompt", "response")
    tokenizer = transformers.AutoTokenizer.from_pretrained(LANGUAGE_MODEL)

    @torch.inference_mode()
    def loop(model):
        """The loss with the prompt and without, eight rows at a time."""
        for batch in rows.iter(8):
            for prompts in (batch["prompt"], [""] * 8):
                chats = [
                    [{"role": "user", "content": one}, {"role": "assistant", "content": other}]
                    for one, other in zip(prompts, batch["response"])
                ]
                inputs = tokenizer.apply_chat_template(chats, padding=True, return_tensors="pt")
                model(**inputs, labels=inputs["input_ids"].masked_fill(inputs["attention_mask"] == 0, -100))

    model = transformers.AutoModelForCausalLM.from_pretrained(LANGUAGE_MODEL, dtype=scorer.model.dtype)
    hfs.score(rows.take(1), scorer)
    times = side_by_side({"Likelihood": lambda: hfs.score(rows, scorer), "the loop": lambda: loop(model)}, 1)
    show("32 rows, equal precision", *(f"{name}: {one:.1f} s" for name, one in times.items()))


for part in sys.argv[1:] or ["labels", "audit", "likelihood"]:
    globals()[part]()
