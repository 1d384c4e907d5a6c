"""What regeneration does to a title model: titles.py [--corpus NAME] [--model MODEL] [--seeds 0 1 2] ...

It trains on all rows, on the paper's regenerated set and on ours, and scores each model's best beam on the test split.
With the model of the kept rows, it also scores the ways to choose among candidates, on validation rows.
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
parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
parser.add_argument("--epochs", type=float, default=1)
parser.add_argument("--batch-size", type=int, default=16)
parser.add_argument("--learning-rate", type=float, default=1e-3)
parser.add_argument("--max-length", type=int, default=128)
parser.add_argument("--few", type=int, default=200, help="the rows for choosing among candidates, and for entailment")
options = parser.parse_args()
TRAINING = {name: getattr(options, name) for name in ("epochs", "batch_size", "learning_rate", "max_length")}
KEY = "-".join(map(str, [options.corpus, Path(options.model).name, *TRAINING.values(), options.few]))
CHOICES = {
    "best beam": {"candidates": 1},
    "consensus of 5 beams": {"candidates": 5},
    "consensus of 16 samples": {"candidates": 16, "do_sample": True},
}
SETS = {"the paper's set": {"on_unsupported": "replace", "candidates": 1}, "our set": {"on_unsupported": "drop"}}
scored = hfs.score(corpus(options.corpus), hfs.RougeRecall())
validation, test = corpus(options.corpus, "validation").take(options.few), corpus(options.corpus, "test")


def fit(rows, seed):
    with tempfile.TemporaryDirectory() as scratch:
        return Finetuning(options.model, **TRAINING).run(rows, None, Path(scratch), seed, resume=False)


@functools.cache
def first_model(seed):
    return fit(hfs.select(scored, "rouge_recall", threshold=0.8), seed)


def augment(rows, trainer, **rule):
    model, tokenizer = trainer.model, trainer.processing_class
    return hfs.augment_with_generated(rows, model, tokenizer, max_length=options.max_length, max_new_tokens=32, **rule)


def titles(trainer, rows, **choice):
    blank = rows.map(lambda _: {"title": ""})
    return augment(blank, trainer, on_unsupported="replace", **choice or {"candidates": 1})["title"][:]


def entailed(rows, written):
    pairs = rows.remove_columns("title").add_column("title", written).take(options.few)
    return float(np.mean(hfs.score(pairs, hfs.Entailment())["entailed"][:]))


def line(name, rows, write, confirm=False):
    runs = []
    for seed in options.seeds:
        written = kept(f"titles/{KEY}/{name}-{seed}", functools.partial(write, seed))
        scores = hfs.TitleQuality().compute(predictions=written, references=rows["title"], sources=rows["abstract"])
        runs.append(
            [100 * scores["rouge1"], 100 * scores["unsupported"], np.mean([len(title.split()) for title in written])]
        )
        if confirm:
            runs[-1].append(
                100 * kept(f"titles/{KEY}/{name}-{seed}-entailed", functools.partial(entailed, rows, written))
            )
    show(name, *(f"{np.mean(column):.1f} ± {np.std(column, ddof=len(runs) > 1):.1f}" for column in zip(*runs)))


show("titles", "ROUGE-1", "unsupported, %", "words", "entailed, %")
for name, choice in CHOICES.items():
    line(name, validation, lambda seed, choice=choice: titles(first_model(seed), validation, **choice))
line("trained on all rows", test, lambda seed: titles(fit(scored, seed), test), confirm=True)
for name, rule in SETS.items():
    line(
        f"trained on {name}",
        test,
        lambda seed, rule=rule: titles(fit(augment(scored, first_model(seed), **rule), seed), test),
        name == "our set",
    )
