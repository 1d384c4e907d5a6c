"""The calls and commands that need no model, on 100 rows and on a million: seconds, and MB added at the peak."""

import contextlib
import io
import subprocess
import sys
import tempfile
from pathlib import Path

import datasets
import numpy as np
from common import added_memory, corpus, on_disk, seconds, show

import hf_selection as hfs
from hf_selection.cli.main import main
from hf_selection.core.columns import with_columns


def awkward_inputs(arxiv, folder):
    """About 200 MB each."""
    rng, abstracts = np.random.default_rng(0), arxiv["abstract"][:]
    mixed = [corpus(*name).select_columns(["abstract", "title"]) for name in [("ru_sci", "all"), ("csl", "test")]]
    words = rng.integers(97, 123, (200_000, 1000), np.uint8)
    words[:, ::10] = 32
    return {
        "documents of 1 MB": datasets.Dataset.from_dict(
            {"abstract": [" ".join(abstracts[n : n + 750]) for n in range(200)], "title": arxiv["title"][:200]}
        ),
        "mixed scripts": on_disk(
            datasets.concatenate_datasets([*mixed, arxiv.take(1000)]).shuffle(seed=0).flatten_indices(), folder, 150_000
        ),
        "20 million distinct words": datasets.Dataset.from_dict(
            {"abstract": words.view("S1000").ravel().astype(str).tolist(), "title": ["a title"] * len(words)}
        ),
    }


def actions(rows, folder):
    rng, out = np.random.default_rng(0), Path(tempfile.mkdtemp(dir=folder))
    scored = hfs.score(rows, hfs.RougeRecall())
    confidence = rng.beta(5, 1, len(rows))
    columns = {"confidence": confidence, "variability": rng.random(len(rows)) / 3, "margin": confidence - 0.5}
    tracked = with_columns(
        scored, columns | {"times_seen": np.full(len(rows), 3), "label": rng.integers(77, size=len(rows))}
    )
    kept, shuffled = hfs.prune(tracked, 0.5, label="label"), rows.shuffle(seed=0)
    rows.to_csv(out / "rows.csv")

    def command(*words):
        with contextlib.redirect_stdout(io.StringIO()):
            assert main([*map(str, words), "--out", str(out / "result")]) == 0

    return {
        "`score`, `RougeRecall`": lambda: hfs.score(rows, hfs.RougeRecall()),
        "the same, shuffled": lambda: hfs.score(shuffled, hfs.RougeRecall()),
        "the same, filtered": lambda: hfs.score(kept, hfs.RougeRecall()),
        "`score`, `Tfidf`": lambda: hfs.score(rows, hfs.Tfidf("abstract")),
        "`filter(at_least)`": lambda: scored.filter(hfs.at_least("rouge_recall", 0.8), batched=True),
        "`select`": lambda: hfs.select(tracked, "rouge_recall", fraction=0.5, label="label"),
        "`select`, auto": lambda: hfs.select(scored, "rouge_recall", threshold="auto"),
        "`prune`": lambda: hfs.prune(tracked, 0.5, label="label"),
        "`report`": lambda: sizes.append(len(hfs.report(kept, out / "report.html", full=tracked).html.encode())),
        "`hf-selection curate`, from CSV": lambda: command("curate", out / "rows.csv"),
    }


sizes = []
arxiv = corpus("arxiv").select_columns(["abstract", "title"])
datasets.disable_caching()
with tempfile.TemporaryDirectory() as scratch:
    small, large = (actions(on_disk(arxiv, scratch, count), scratch) for count in (100, 1_000_000))
    show("call", "100 rows, s", "a million, s", "MB")
    for name in small:
        small[name]()  # imports
        elapsed, memory = added_memory(large[name])
        show(name, f"{seconds(small[name]):.3f}", f"{elapsed:.1f}", f"{memory:.0f}")
    print(f"The report of a million rows: {max(sizes) / 1e6:.1f} MB")
    show("`RougeRecall` on", "MB/s", "MB")
    for name, rows in awkward_inputs(arxiv, scratch).items():
        elapsed, memory = added_memory(lambda rows=rows: hfs.score(rows, hfs.RougeRecall()))
        show(name, f"{rows.data.nbytes / 1e6 / elapsed:.0f}", f"{memory:.0f}")
print(f"--help: {seconds(lambda: subprocess.check_output([sys.executable, '-m', 'hf_selection', '--help'])):.2f} s")
