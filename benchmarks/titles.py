"""What regeneration does to a title model: titles.py [--corpus NAME] [--model MODEL] [--seeds N] ...

It trains on all rows, on the kept rows, on the paper's regenerated set and on ours, and scores each model's best beam
on the test split. With the model of the kept rows, it also scores each way to choose among candidates.
"""

import argparse
import functools
import tempfile
from pathlib import Path

import numpy as np
from common import corpus, kept, show

import hf_selection as hfs
from hf_selection.generation.finetune import Finetuning

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--corpus", default="scitldr")
parser.add_argument("--model", default="google-t5/t5-small")
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--epochs", type=float, default=1)
parser.add_argument("--learning-rate", type=float, default=3e-4)
parser.add_argument("--max-length", type=int, default=256)
parser.add_argument("--entailment", action="store_true", help="also the share of titles that are entailed")
options = parser.parse_args()
settings = Finetuning(
    options.model, epochs=options.epochs, learning_rate=options.learning_rate, max_length=options.max_length
)
scored = hfs.score(corpus(options.corpus), hfs.RougeRecall())
CHOICES = {
    "best beam": {"candidates": 1},
    "consensus of 5 beams": {"candidates": 5},
    "consensus of 16 samples": {"candidates": 16, "do_sample": True},
}


def fit(rows, seed):
    with tempfile.TemporaryDirectory() as scratch:
        return settings.run(rows, None, Path(scratch), seed, resume=False)


@functools.lru_cache(1)
def first_model(seed):
    return fit(hfs.select(scored, "rouge_recall", threshold=0.8), seed)


def augment(rows, trainer, **rule):
    return hfs.augment_with_generated(
        rows, trainer.model, trainer.processing_class, max_length=options.max_length, **rule
    )


def titles(trainer, split="test", **choice):
    blank = corpus(options.corpus, split).map(lambda _: {"title": ""})
    return augment(blank, trainer, on_unsupported="replace", **choice or {"candidates": 1})["title"][:]


def line(name, write, split="test"):
    rows, runs = corpus(options.corpus, split), []
    for seed in range(options.seeds):
        key = "-".join(map(str, [options.corpus, Path(options.model).name, options.epochs, options.max_length]))
        written = kept(f"titles/{key}/{name}-{seed}", lambda seed=seed: write(seed))
        scores = hfs.TitleQuality().compute(predictions=written, references=rows["title"], sources=rows["abstract"])
        runs.append(
            [100 * scores["rouge1"], 100 * scores["unsupported"], np.mean([len(title.split()) for title in written])]
        )
        if options.entailment:
            pairs = rows.remove_columns("title").add_column("title", written)
            runs[-1].append(100 * np.mean(hfs.score(pairs, hfs.Entailment())["entailed"][:]))
    show(name, *(f"{value:.1f}" for value in np.mean(runs, axis=0)))


show("titles", "ROUGE-1", "unsupported, %", "words", *["entailed, %"] * options.entailment)
for name, choice in CHOICES.items():
    line(name, lambda seed, choice=choice: titles(first_model(seed), "validation", **choice), "validation")
line("trained on the kept rows", lambda seed: titles(first_model(seed)))
line("trained on all rows", lambda seed: titles(fit(scored, seed)))
for name, rule in {
    "our set": {"on_unsupported": "drop"},
    "the paper's set": {"on_unsupported": "replace", "candidates": 1},
}.items():
    line(f"trained on {name}", lambda seed, rule=rule: titles(fit(augment(scored, first_model(seed), **rule), seed)))
