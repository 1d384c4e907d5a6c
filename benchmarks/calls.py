"""Each call that needs no pretrained model, on 100 rows and on many: calls.py [--rows N] [--alone] [WORD OF A LINE ...]

Beyond arxiv's 16,000, rows are repeated. That flatters us, as they bring no new words, so leave the peers out there.
"""

import argparse
import contextlib
import io
import tempfile
from pathlib import Path

import datasets
import huggingface_hub
import numpy as np
import peers
import pyarrow as pa
import torch
import transformers
from common import at_two_sizes, corpus, on_disk, stand_in_hub

import hf_selection as hfs


class Linear(torch.nn.Linear):
    """Next to no model, so that the time is that of handling the rows."""

    def forward(self, features, labels):
        logits = super().forward(features)
        return {"loss": torch.nn.functional.cross_entropy(logits, labels), "logits": logits}


def train(rows, folder, *callbacks):
    def collate(batch):
        return {name: torch.tensor([row[name] for row in batch]) for name in batch[0]}

    settings = {"num_train_epochs": 1.5, "per_device_train_batch_size": 1024, "learning_rate": 0.01, "use_cpu": True}
    arguments = transformers.TrainingArguments(folder, save_strategy="no", disable_tqdm=True, **settings)
    with contextlib.redirect_stdout(io.StringIO()):
        transformers.Trainer(Linear(2, 77), arguments, collate, rows, callbacks=list(callbacks)).train()


def drain(stream):
    return sum(1 for _ in stream)


def cases(count):
    rng, out, rows = np.random.default_rng(0), Path(tempfile.mkdtemp(dir=scratch)), on_disk(arxiv, scratch, count)

    def vectors(width):
        return pa.FixedSizeListArray.from_arrays(rng.standard_normal(count * width, np.float32), width)

    confidence, labels = rng.beta(5, 1, count), rng.integers(77, size=count)
    columns = {"confidence": confidence, "variability": rng.random(count) / 3, "margin": confidence - 0.5}
    scored = hfs.score(rows, hfs.RougeRecall())
    tracked = scored
    for name, values in (columns | {"times_seen": np.full(count, 3), "label": labels}).items():
        tracked = tracked.add_column(name, values)
    kept, shuffled, stream = hfs.prune(tracked, 0.5, label="label"), rows.shuffle(seed=0), rows.to_iterable_dataset()
    embedded = on_disk(datasets.Dataset(pa.table({"vector": vectors(64)})), scratch)
    numbers = on_disk(datasets.Dataset(pa.table({"features": vectors(2), "labels": labels})), scratch)
    texts = rows[:]
    written = {"predictions": [text[:80] for text in texts["abstract"]], "references": texts["title"]}

    classified = embedded.add_column("label", np.array(embedded.data["vector"].combine_chunks().values[::64]) > 0)
    checked = hfs.check_labels(classified, vectors="vector")

    def directly(dataset):
        return "rouge-score-rs", lambda: peers.scores(dataset, peers.recall(use_stemmer=True))

    mapped = "rouge-score-rs in `map`", lambda: rows.map(peers.recall(use_stemmer=True), batched=True)
    untracked = "the run without it", lambda: train(numbers, out)
    by_sorting = "`sort` and `select`", lambda: tracked.sort("confidence").select(range(count // 2))
    return {
        "`score`, `RougeRecall`": (lambda: hfs.score(rows, hfs.RougeRecall()), *directly(rows)),
        "`RougeRecall` in `map`": (lambda: rows.map(hfs.RougeRecall(), batched=True), *mapped),
        "`score`, shuffled rows": (lambda: hfs.score(shuffled, hfs.RougeRecall()), *directly(shuffled)),
        "`score`, a filtered half": (lambda: hfs.score(kept, hfs.RougeRecall()), *directly(kept)),
        "`score`, a stream": (
            lambda: drain(hfs.score(stream, hfs.RougeRecall())),
            "rouge-score-rs in `map`",
            lambda: drain(stream.map(peers.recall(use_stemmer=True), batched=True)),
        ),
        "`score`, `Tfidf`": (
            lambda: hfs.score(rows, hfs.Tfidf("abstract")),
            "scikit-learn",
            lambda: peers.tfidf(texts["abstract"]),
        ),
        "`score`, `Covariance` of vectors": (
            lambda: hfs.score(embedded, hfs.Covariance(vectors="vector")),
            "`numpy.cov` in `map`",
            lambda: embedded.with_format("numpy").map(peers.covariance, batched=True, batch_size=128),
        ),
        "`TitleQuality`": (
            lambda: hfs.TitleQuality().compute(**written, sources=texts["abstract"]),
            "rouge-score-rs",
            lambda: peers.title_quality(**written, sources=texts["abstract"]),
        ),
        "`at_least` in `filter`": (
            lambda: scored.filter(hfs.at_least("rouge_recall", 0.8), batched=True),
            "a batched lambda",
            lambda: scored.filter(lambda batch: [one >= 0.8 for one in batch["rouge_recall"]], batched=True),
        ),
        "`select`": (lambda: hfs.select(tracked, "confidence", fraction=0.5, keep="lowest"), *by_sorting),
        "`select` by class": (lambda: hfs.select(tracked, "confidence", fraction=0.5, label="label"),),
        "`find_threshold`": (lambda: hfs.find_threshold(rows, hfs.RougeRecall()),),
        "`score`, recall of word pairs": (lambda: hfs.score(rows, hfs.RougeRecall(ngram=2)),),
        "`curate`": (lambda: hfs.curate(rows),),
        "`audit` of pairs": (lambda: hfs.audit(rows),),
        "`deduplicate`": (lambda: hfs.deduplicate(rows, "abstract"),),
        "`check_labels` on vectors": (lambda: hfs.check_labels(classified, vectors="vector"),),
        "`relabel`": (lambda: hfs.relabel(checked),),
        "`prune`": (lambda: hfs.prune(tracked, 0.5, label="label"),),
        "a run with `ForgettingCallback`": (lambda: train(numbers, out, hfs.ForgettingCallback()), *untracked),
        "a run with `ResamplingCallback`": (lambda: train(numbers, out, hfs.ResamplingCallback()), *untracked),
        "`ForgettingCallback.load`, `add_columns`": (lambda: hfs.ForgettingCallback.load(out).add_columns(numbers),),
        "`compare`, without training": (lambda: hfs.compare({"half": kept}, full=tracked, train=lambda _, seed: seed),),
        "`report`": (lambda: hfs.report(kept, out / "report.html", full=tracked),),
        "`push_to_hub` of a half": (
            lambda: hfs.push_to_hub(kept, "me/rows", full=tracked, token=token),
            "`to_parquet` alone",
            lambda: kept.to_parquet(out / "kept.parquet"),
        ),
    }


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, default=16_000)
parser.add_argument("--alone", action="store_true", help="without the peers")
parser.add_argument("only", nargs="*")
options = parser.parse_args()
arxiv = corpus("arxiv").select_columns(["abstract", "title"])
datasets.disable_caching()
huggingface_hub.utils.disable_progress_bars()
huggingface_hub.constants.HF_HUB_DISABLE_XET = True
with tempfile.TemporaryDirectory() as scratch, stand_in_hub() as (address, token):
    huggingface_hub.constants.ENDPOINT = address
    huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE = address + "/{repo_id}/resolve/{revision}/{filename}"
    at_two_sizes(cases, 100, options.rows, options.only, not options.alone)
    size = max((file.stat().st_size for file in Path(scratch).glob("*/report.html")), default=0)
    print(f"The larger report has {size / 1e6:.1f} MB.")
