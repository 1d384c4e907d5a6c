"""Inputs that are large in an unusual way: extremes.py [PART ...]"""

import contextlib
import io
import sys
import tempfile
from pathlib import Path

import datasets
import huggingface_hub
import numpy as np
import PIL.Image
import pyarrow as pa
import torch
import transformers
from common import measure, show, stand_in_hub

import hf_selection as hfs


def columns(folder):
    def curate(width):
        lines = [["abstract", "title", *(f"c{number}" for number in range(width))]]
        lines += [["a b", "ac"[row % 2], *["cell"] * width] for row in range(300)]
        (file := folder / f"{width}.csv").write_text("\n".join(map(",".join, lines)))
        return measure(lambda: hfs.curate(file).save(folder / str(width)))

    curate(5)
    for width in (500, 5000):
        report(f"`curate` and `save`, 300 rows of {width:,} columns", *curate(width))


def long_texts(_):
    metric, rng = hfs.TitleQuality(), np.random.default_rng(0)
    one, other = (" ".join(f"w{word}" for word in rng.zipf(1.2, 8000) % 5000) for _ in range(2))
    metric.compute(predictions=["a"], references=["a"])
    report(
        "`TitleQuality`, two texts of 8,000 words",
        *measure(lambda: metric.compute(predictions=[one], references=[other])),
    )


def checkpoints(folder):
    class Linear(torch.nn.Linear):
        def forward(self, input_ids, labels):
            logits = super().forward(input_ids.float())
            return {"loss": torch.nn.functional.cross_entropy(logits, labels), "logits": logits}

    class Timed(transformers.Trainer):
        def _save_checkpoint(self, *arguments):
            saves.append(measure(lambda: super(Timed, self)._save_checkpoint(*arguments)))

    class AsIfAllWereSeen(transformers.TrainerCallback):
        """Memory that was never written costs nothing to hold, and little to save."""

        def on_train_begin(self, *_, **__):
            for array in forgetting.tracker.state.totals.arrays.values():
                array[:] = 1

    count, saves, rng, forgetting = 10_000_000, [], np.random.default_rng(0), hfs.ForgettingCallback()
    ids = pa.FixedSizeListArray.from_arrays(rng.integers(30_000, size=4 * count, dtype=np.int32), 4)
    rows = datasets.Dataset(pa.table({"input_ids": ids, "labels": rng.integers(2, size=count)}), fingerprint="rows")
    arguments = transformers.TrainingArguments(folder, max_steps=3, save_steps=1, save_total_limit=1, disable_tqdm=True)
    with contextlib.redirect_stdout(io.StringIO()):
        Timed(Linear(4, 2), arguments, train_dataset=rows, callbacks=[forgetting, AsIfAllWereSeen()]).train()
    sizes = [
        f"{name} {(folder / 'checkpoint-3' / name).stat().st_size:,} bytes"
        for name in ("trainer_state.json", "hf_selection.tracking")
    ]
    report(f"The slowest of 3 checkpoints, 10 million rows ({', '.join(sizes)})", *np.max(saves, axis=0))


def images(folder):
    rng, paths = np.random.default_rng(0), [str(folder / f"{number}.bmp") for number in range(4000)]
    for path in paths:
        PIL.Image.fromarray(rng.integers(256, size=(500, 500), dtype=np.uint8)).save(path)
    rows = datasets.Dataset.from_dict({"image": paths}).cast_column("image", datasets.Image())
    with stand_in_hub() as (address, token):
        huggingface_hub.constants.ENDPOINT = address
        huggingface_hub.constants.HF_HUB_DISABLE_XET = True
        hfs.push_to_hub(rows.take(1), "me/one", token=token)
        report(
            "`push_to_hub`, 1 GB of images as paths", *measure(lambda: hfs.push_to_hub(rows, "me/rows", token=token))
        )


def report(name, seconds, megabytes):
    show(name, f"{seconds:.3g}", f"{megabytes:.0f}")


PARTS = {part.__name__: part for part in (columns, long_texts, checkpoints, images)}
huggingface_hub.utils.disable_progress_bars()
show("input", "s", "MB")
for name in sys.argv[1:] or PARTS:
    with tempfile.TemporaryDirectory() as scratch:
        PARTS[name](Path(scratch))
